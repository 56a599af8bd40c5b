"""Input rate, latency and functions over time."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from sponge_bench.burst import plan
from sponge_bench.burst.result import Result

_COLOURS = {plan.SPONGE: "#0072b2", plan.LATE: "#e69f00"}
_LABELS = {plan.SPONGE: "with Lambda", plan.LATE: f"with VMs that boot in {plan.LATE_SECONDS} s"}
_STEPS_PER_SECOND = 10
_LEAST_SECONDS = 0.01


def draw(title: str, results: list[Result], file: Path) -> None:
    """The results are of one input."""
    figure = Figure(figsize=(8, 7), layout="constrained")
    rate, latency, functions = (figure.add_subplot(4, 1, rows) for rows in (1, (2, 3), 4))
    profile = results[0].spec.profile
    end = max(profile.seconds, *(each.end for result in results for each in result.invocations), 0)
    times = [step / _STEPS_PER_SECOND for step in range(int(end * _STEPS_PER_SECOND))]
    rate.plot(times, [profile.rate_at(t) * (t < profile.seconds) for t in times], color="black")
    for result in reversed(results):  # Sponge's line goes on top.
        system = result.spec.system
        seconds = [second for second, _ in result.output.p99]
        values = [max(p99, _LEAST_SECONDS) for _, p99 in result.output.p99]
        latency.plot(seconds, values, color=_COLOURS[system], label=_LABELS[system])
        if system == plan.SPONGE:
            functions.plot(times, list(map(result.functions_at, times)), color=_COLOURS[system])

    rate.set(title=title, ylabel="events/s", ylim=(0, None))
    latency.set(ylabel="p99 latency (s)", yscale="log")
    latency.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    latency.yaxis.set_minor_formatter(NullFormatter())
    latency.yaxis.set_major_formatter("{x:g}")
    latency.legend()
    functions.set(xlabel="seconds; for latency, when the result was due", ylabel="open functions")
    functions.set_ylim(0, max(functions.get_ylim()[1], 1))
    functions.locator_params(axis="y", integer=True)
    for axes in (rate, latency, functions):
        axes.set_xlim(0, end)
        axes.axvspan(profile.lead, profile.burst_end, color="0.95", zorder=0)
        axes.grid(alpha=0.3)
    figure.savefig(file, dpi=100)
