"""Holds the runs against what Sponge must show."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sponge_bench.burst import cost, plan
from sponge_bench.burst.result import Result, find


@dataclass(frozen=True)
class Target:
    text: str
    measured: str = "not measured"
    met: bool | None = None


def reduction(result: Result, results: list[Result]) -> float | None:
    """How far the peak lies below that of capacity that arrives late."""
    late = find(results, result.spec, plan.LATE)
    if not late or not late.peak_p99() or late.spec.case != result.spec.case:
        return None
    return 1 - result.peak_p99() / late.peak_p99()


def is_equal(result: Result, results: list[Result]) -> bool | None:
    """Whether the output is that of a run with no functions, if both ran to their end."""
    reference = find(results, result.spec, plan.OVER, plan.REFERENCE)
    if not reference or reference is result or not result.spec.runs_to_end:
        return None
    ours, theirs = result.output, reference.output
    return (ours.count, ours.checksum) == (theirs.count, theirs.checksum)


def cost_ratio(result: Result, results: list[Result]) -> float:
    day = cost.day(result, cost.refreshes(results))
    return day.total / (result.spec.profile.factor * cost.VCPU_DAY)


def throughputs(results: list[Result], system: str) -> list[float]:
    ours = (r for r in results if (r.spec.case, r.spec.system) == (plan.OVERHEAD, system))
    return [rate for result in ours if (rate := result.throughput())]


def judge(results: list[Result]) -> Iterator[Target]:
    """Takes the runs that did not fail."""
    bursts = [r for r in results if r.spec.system == plan.SPONGE and r.spec.case != plan.STEADY]
    # Runs with a handicap are judged by their output alone.
    plain = [r for r in bursts if r.spec.case not in (plan.KILL, plan.RAW)]
    steps = [r for r in plain if r.spec.profile.shape == "step"]

    text = "Peak p99 at least 95 % below the 25 s baseline, on average"
    if reductions := [each for r in plain if (each := reduction(r, results)) is not None]:
        mean = statistics.fmean(reductions)
        yield Target(text, f"{mean:.1%} over {len(reductions)} runs", mean >= 0.95)
    else:
        yield Target(text)

    at_five = [r for r in plain if r.spec.profile.factor == 5]
    yield _all_under("Peak p99 under 2 s at 5x", at_five, Result.peak_p99, 2, "{:.2f} s")
    text = "First offloaded commit within 1 s of a step"
    yield _all_under(text, steps, Result.first_offload, 1, "{:.2f} s")
    for factor, limit in ((5, 0.35), (10, 0.25)):
        text = f"Cost at most {limit * 100:.0f} % of over-provisioning at {factor}x"
        runs = [r for r in steps if r.spec.profile.factor == factor]
        yield _all_under(text, runs, lambda r: cost_ratio(r, results), limit, "{:.1%}")

    text = "A long burst ends up on VMs, which are given back"
    if long := next((r for r in bursts if r.spec.case == plan.LONG), None):
        near_end, after = long.spec.profile.burst_end - 5, long.spec.profile.seconds - 1
        vms, functions, left = (
            long.vms_at(near_end),
            long.functions_at(near_end),
            long.vms_at(after),
        )
        measured = f"{vms} VMs and {functions} functions at its end, {left} VMs afterwards"
        yield Target(text, measured, vms > functions and not left)
    else:
        yield Target(text)

    text = "Output equal to a run without offload"
    verdicts = [is_equal(r, results) for r in results if r.spec.offloads]
    equal = verdicts.count(True)
    yield (
        Target(text, f"{equal} of {len(verdicts)} runs", all(verdicts))
        if verdicts
        else Target(text)
    )
    text = "The same with a function killed every second"
    if killed := [r for r in bursts if r.spec.case == plan.KILL]:
        met = all(r.kills and is_equal(r, results) for r in killed)
        yield Target(text, f"{sum(r.kills for r in killed)} functions killed", met)
    else:
        yield Target(text)

    text = "At rest, being elastic costs under 3 % of throughput"
    elastic, fixed = throughputs(results, plan.CAPPED), throughputs(results, plan.NONE)
    if elastic and fixed:
        loss = 1 - statistics.median(elastic) / statistics.median(fixed)
        yield Target(text, f"{loss:.1%}, between medians of {len(elastic)}", loss < 0.03)
    else:
        yield Target(text)


def _all_under(
    text: str,
    runs: list[Result],
    measure: Callable[[Result], float | None],
    limit: float,
    form: str,
) -> Target:
    if not runs:
        return Target(text)
    values = [value for run in runs if (value := measure(run)) is not None]
    good = sum(value <= limit for value in values)
    worst = f"; worst {form.format(max(values))}" if values else ""
    return Target(text, f"{good} of {len(runs)} runs{worst}", good == len(runs))
