"""Holds the runs against what Sponge must show."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from sponge_bench.burst import batch, cost, plan
from sponge_bench.burst.result import Result, find


@dataclass(frozen=True)
class Target:
    text: str
    measured: str = "not measured"
    met: bool | None = None


def reduction(result: Result, results: list[Result]) -> float | None:
    """How far the peak lies below that of capacity that arrives late."""
    late = find(results, result.spec, plan.LATE)
    if not late or late is result or late.spec.case_name != result.spec.case_name:
        return None
    return 1 - result.peak_p99() / late.peak_p99()


def is_equal(result: Result, results: list[Result]) -> bool | None:
    """Whether the output is that of a run with no functions."""
    reference = find(results, result.spec, plan.LATE, plan.REFERENCE)
    if not reference or reference is result:
        return None
    ours, theirs = result.output, reference.output
    return (ours.count, ours.checksum) == (theirs.count, theirs.checksum)


def of_cases(results: list[Result], *names: str) -> list[Result]:
    """Sponge's own runs."""
    return [r for r in results if r.spec.system == plan.SPONGE and r.spec.case_name in names]


def judge(results: list[Result], batch_run: batch.Outcome | None) -> Iterator[Target]:
    """Takes the runs that did not fail."""
    steps = of_cases(results, plan.STEP)
    peaks = [r.peak_p99() for r in of_cases(results, plan.STEP, "10x", "20x", "workers")]
    yield _all_under("Peak p99 under 2 s in a step", peaks, 2, "{:.2f} s")

    text = "Peak p99 at least 95 % below the 25 s baseline, on average"
    if reductions := [each for r in steps if (each := reduction(r, results)) is not None]:
        mean = statistics.fmean(reductions)
        yield Target(text, f"{mean:.1%} over {len(reductions)} runs", mean >= 0.95)
    else:
        yield Target(text)

    for name, factor, limit in ((plan.STEP, 5, 0.3), ("10x", 10, 0.2)):
        text = f"A day costs at most {limit * 100:.0f} % of over-provisioning at {factor}x"
        runs, rests = of_cases(results, name), of_cases(results, plan.REST)
        yield _all_under(
            text, [cost.day(r, it).ratio for r in runs for it in rests], limit, "{:.1%}"
        )

    stalls = of_cases(results, plan.STALLS)
    billed = [cost.function_seconds(r, 0) / r.spec.profile.seconds * 60 for r in stalls]
    yield _all_under("Stalls bill under 10 function-seconds a minute", billed, 10, "{:.1f}")

    peaks = [r.peak_p99() for r in of_cases(results, plan.KILL) if r.kills]
    yield _all_under("Peak p99 under 3 s with a function killed every second", peaks, 3, "{:.2f} s")

    text = f"A batch of {batch.WORK_SECONDS} s of waiting ends in under 65 s"
    is_whole = batch_run and batch_run.work_seconds == batch.WORK_SECONDS
    yield _all_under(text, [batch_run.seconds] if batch_run and is_whole else [], 65, "{:.1f} s")

    text = "A long burst ends up on VMs, which are given back"
    if long := next(iter(of_cases(results, plan.LONG)), None):
        near_end, after = long.spec.profile.burst_end - 5, long.spec.profile.seconds - 1
        vms, functions = long.vms_at(near_end), long.functions_at(near_end)
        measured = f"{vms} VMs and {functions} functions at its end, {long.vms_at(after)} VMs after"
        yield Target(text, measured, vms > functions and not long.vms_at(after))
    else:
        yield Target(text)

    text = "Output equal to a run without functions"
    if verdicts := [is_equal(r, results) for r in of_cases(results, *plan.CASES)]:
        yield Target(text, f"{verdicts.count(True)} of {len(verdicts)} runs", all(verdicts))
    else:
        yield Target(text)


def _all_under(text: str, values: list[float], limit: float, form: str) -> Target:
    if not values:
        return Target(text)
    good = sum(value <= limit for value in values)
    measured = f"{good} of {len(values)} runs; worst {form.format(max(values))}"
    return Target(text, measured, good == len(values))
