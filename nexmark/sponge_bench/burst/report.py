"""The report: Markdown tables and plots, from saved runs alone."""

import statistics
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from sponge_bench.burst import cgroups, cost, pipelines, plan, plots, targets
from sponge_bench.burst.result import Result, find
from sponge_bench.common.tables import table

_VERDICTS = {True: "yes", False: "**no**", None: "-"}


def write(everything: list[Result], folder: Path) -> str:
    """Writes report.md and its plots, and returns the text."""
    results = [result for result in everything if not result.error]
    runs = sorted(
        (r for r in results if r.spec.case in plan.CASES and r.spec.system in plan.SYSTEMS),
        key=lambda r: (
            list(plan.CASES).index(r.spec.case),
            list(plan.QUERIES).index(r.spec.query),
            plan.SYSTEMS.index(r.spec.system),
        ),
    )
    ours = [run for run in runs if run.spec.system == plan.SPONGE]
    judged = ((t.text, t.measured, _VERDICTS[t.met]) for t in targets.judge(results))
    failures = (
        (r.spec.name, " ".join(r.error.split())[-300:].replace("|", "/"))
        for r in everything
        if r.error
    )
    sections = {
        "Targets": [table(("target", "measured", "met"), judged)],
        "Failed runs": [table(("run", "error"), failures)],
        "Method": _method(runs),
        "Latency": _latency(runs, results),
        "Cost": _cost([run for run in ours if run.spec.case != plan.STEADY], results),
        "Cold starts": _cold_starts(ours),
        "Throughput at rest": _overhead(results),
        "Plots": _plots(runs, folder),
    }
    parts = ["# NEXMark under bursts"]
    for title, section in sections.items():
        if paragraphs := [paragraph for paragraph in section if paragraph]:
            parts += [f"## {title}", *paragraphs]
    text = "\n\n".join(parts) + "\n"
    (folder / "report.md").write_text(text)
    return text


def _method(runs: list[Result]) -> Iterator[str]:
    if not runs:
        return
    shares = " or ".join(sorted({f"{run.spec.share:g}" for run in runs}))
    yield (
        f"Functions run in the local stand-in for Lambda. The VM, which is the service with its "
        f"SDKs, and each function get {shares} of a core, as a cgroup quota over "
        f"{cgroups.PERIOD_MICROS // 1000} ms. Quotas apply once the SDK runs and the pool is warm. "
        f"The pool, two more than the burst's factor, is also the cap. Java first plays warm-up "
        f"events, and runs with `{pipelines.JAVA_FLAGS}`. "
        f"{sum(bool(run.beside) for run in runs)} of {len(runs)} bursts and baselines ran side by "
        f"side with others."
    )
    yield (
        f"`{plan.NONE}` never scales and is cancelled after the burst, so its peak is a lower "
        f"bound. `{plan.LATE}` has no functions, and rents VMs of one slot that boot in "
        f"{plan.LATE_SECONDS} s; their quotas apply once they have joined. "
        f"`{plan.OVER}` has the burst's factor times the quota and the slots. "
        f"In `{plan.NONE}` and `{plan.OVER}` the source resumes every "
        f"{max(run.spec.pause_ms for run in runs)} ms, in place of an elastic job's pacing."
    )
    yield (
        f"Latency runs from "
        f"when an event was due, or a window ended, to the end of the last step's bundle, for "
        f"committed bundles only. The peak is the greatest p99 of any second of due time, from "
        f"the middle of the lead on. The target for it leaves out `{plan.RAW}` and `{plan.KILL}`."
    )


def _latency(runs: list[Result], results: list[Result]) -> Iterator[str]:
    def row(run: Result) -> Sequence[object]:
        spec, profile = run.spec, run.spec.profile
        at_rest = run.vm_cores(profile.lead / 2, profile.lead)
        starts = [each.start for each in run.invocations if each.start >= 0]
        return (
            spec.query,
            f"{spec.case} ({profile.burst} s)",
            spec.system,
            f"{profile.rate:,}",
            _form(at_rest and at_rest / spec.share / spec.slots, "{:.0%}"),
            f"{'' if spec.runs_to_end else '≥ '}{run.peak_p99():.2f}",
            _form(
                targets.reduction(run, results) if spec.system == plan.SPONGE else None, "{:.1%}"
            ),
            _form(run.first_offload(), "{:.2f}"),
            max(map(run.functions_at, [0, *starts])),
            max(map(run.vms_at, [0, *(start for start, _ in run.vms)])),
            f"{run.output.count:,}",
            _VERDICTS[targets.is_equal(run, results)],
        )

    headings = (
        *("query", "case", "system", "events/s at rest", "VM use at rest", "peak p99 (s)"),
        *("below late", "first offload (s)", "most functions", "most VMs"),
        *("results", "equal output"),
    )
    yield table(headings, map(row, runs))


def _cost(runs: list[Result], results: list[Result]) -> Iterator[str]:
    if not runs:
        return
    refreshes = cost.refreshes(results)

    def row(run: Result) -> Sequence[object]:
        day, over = cost.day(run, refreshes), find(results, run.spec, plan.OVER)
        measured = cost.measured_over_provisioning(over) if over else None
        fixed = run.spec.profile.factor * cost.VCPU_DAY
        dollars = (cost.VCPU_DAY, day.bursts, day.rest, day.refresh, day.total, fixed)
        return (
            run.spec.query,
            run.spec.case,
            *(f"{each:.3f}" for each in dollars),
            f"{targets.cost_ratio(run, results):.1%}",
            _form(measured and day.total / measured, "{:.1%}"),
            run.functions_at(run.spec.profile.seconds - 0.5),
        )

    priced = "was not measured, so it is priced as a cold start"
    if refreshes:
        mean = statistics.fmean(each.seconds for each in refreshes)
        priced = f"took {mean * 1000:.0f} ms for each function (mean of {len(refreshes)})"
    yield (
        f"Dollars for a day with bursts {cost.BURST_SHARE:.0%} of the time, at list prices. The "
        f"VM's share stands for one r5 vCPU and a function's for 1,769 MB. Every invocation from "
        f"the start of the burst on counts as burst, and those of the lead's second half as "
        f"rest. The pool's refresh, every {cost.REFRESH_SECONDS} s, {priced}. The second "
        f"ratio sizes the over-provisioned VM so that the CPU it used in the burst is 70 % of it. "
        f"Functions that are still open at the end would have been billed for longer."
    )
    headings = (
        *("query", "case", "VM", "bursts", "rest", "refresh", "total", "over-provisioned"),
        *("ratio", "ratio to measured", "functions at the end"),
    )
    yield table(headings, map(row, runs))


def _cold_starts(runs: list[Result]) -> Iterator[str]:
    def row(run: Result) -> Sequence[object]:
        cold = [each for each in run.invocations if each.cold]
        early = [each.seconds for each in cold if each.start < 0]
        median = f"{statistics.median(early):.1f}" if early else "-"
        return run.spec.query, run.spec.case, len(early), median, len(cold) - len(early)

    if runs:
        yield "A pool's functions start together, with no quota, on the cores of one machine."
    headings = ("query", "case", "before the run", "median length (s)", "during the run")
    yield table(headings, map(row, runs))


def _overhead(results: list[Result]) -> Iterator[str]:
    rows = (
        (f"`{option}`", f"{statistics.median(rates):,.0f}", ", ".join(f"{r:,.0f}" for r in rates))
        for option, system in (
            ("max_dollars_per_hour=0", plan.CAPPED),
            ("max_functions=0", plan.NONE),
        )
        if (rates := targets.throughputs(results, system))
    )
    yield table(("Q1, saturated, with", "median results/s", "each run"), rows)


def _plots(runs: list[Result], folder: Path) -> Iterator[str]:
    for (query, case), group in groupby(runs, lambda run: (run.spec.query, run.spec.case)):
        file = f"{query}-{case}.png"
        plots.draw(f"{query}, {case}", list(group), folder / file)
        yield f"![{query}, {case}]({file})"


def _form(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)
