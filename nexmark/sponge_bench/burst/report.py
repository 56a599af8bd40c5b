"""The report: Markdown tables and plots, from saved runs alone."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from sponge_bench.burst import batch, cost, plan, plots, targets
from sponge_bench.burst.result import Result
from sponge_bench.common.tables import table

_VERDICTS = {True: "yes", False: "**no**", None: "-"}
_METHOD = (
    f"Functions and VMs run in the local stand-in, not on AWS. A slot gets "
    f"{plan.EVENTS_PER_SECOND} events a second at rest. The work is held fixed by a cost that is a "
    f"wait: each event waits {plan.CASES[plan.STEP].wait * 1000:g} ms before the query, and the "
    f"waits of a process take turns. The warm pool is two more than the slots times the burst's "
    f"factor, and has one more for each kill. "
    f"`{plan.LATE}` has no functions, and rents VMs of one slot that boot in "
    f"{plan.LATE_SECONDS} s. Java runs there with `{plan.JAVA_FLAGS}`. "
    f"Latency runs from when an event was due, or a window ended, to the "
    f"end of the last step's bundle, for committed bundles only. The peak is the greatest p99 of "
    f"any second of due time, from the middle of the lead on."
)


def write(everything: list[Result], folder: Path) -> str:
    """Writes report.md and its plots, and returns the text."""
    results, batch_run = [result for result in everything if not result.error], batch.load(folder)
    runs = sorted(
        (r for r in results if r.spec.system in plan.SYSTEMS),
        key=lambda r: (
            list(plan.CASES).index(r.spec.case_name),
            plan.QUERIES.index(r.spec.query),
            plan.SYSTEMS.index(r.spec.system),
        ),
    )
    judged = ((t.text, t.measured, _VERDICTS[t.met]) for t in targets.judge(results, batch_run))
    failures = (
        (r.spec.name, " ".join(r.error.split())[-300:].replace("|", "/"))
        for r in everything
        if r.error
    )
    sections = {
        "Targets": [table(("target", "measured", "met"), judged)],
        "Failed runs": [table(("run", "error"), failures)],
        "Method": [_METHOD],
        "Latency": [_latency(runs, results)],
        "Cost": _cost(runs),
        "Batch": [_batch(batch_run)] if batch_run else [],
        "Plots": _plots(runs, folder),
    }
    parts = ["# NEXMark under bursts"]
    for title, section in sections.items():
        if paragraphs := [paragraph for paragraph in section if paragraph]:
            parts += [f"## {title}", *paragraphs]
    text = "\n\n".join(parts) + "\n"
    (folder / "report.md").write_text(text)
    return text


def _latency(runs: list[Result], results: list[Result]) -> str:
    def row(run: Result) -> Sequence[object]:
        starts = [each.start for each in run.invocations if each.start >= 0]
        return (
            run.spec.query,
            f"{run.spec.case_name} ({run.spec.profile.burst} s)",
            run.spec.system,
            _form(run.use_percent, "{} %"),
            f"{run.peak_p99():.2f}",
            _form(targets.reduction(run, results), "{:.1%}"),
            _form(run.first_offload(), "{:.2f}"),
            max(map(run.functions_at, [0, *starts])),
            f"{cost.function_seconds(run, 0):.1f}",
            max(map(run.vms_at, [0, *(start for start, _ in run.vms)])),
            run.kills,
            f"{run.output.count:,}",
            _VERDICTS[targets.is_equal(run, results)],
        )

    headings = (
        *("query", "case", "system", "use at rest", "peak p99 (s)", "below late"),
        *("first offload (s)", "most functions", "function-seconds", "most VMs", "kills"),
        *("results", "equal output"),
    )
    return table(headings, map(row, runs))


def _cost(runs: list[Result]) -> Iterator[str]:
    bursts = targets.of_cases(runs, plan.STEP, "10x", "20x", "workers")
    for rest in targets.of_cases(runs, plan.REST):
        yield (
            f"Dollars for a day with bursts {cost.BURST_SHARE:.0%} of the time, at list prices. A "
            f"slot stands for one r5 vCPU and a function for 1,769 MB. Every invocation from the "
            f"start of a burst on counts as burst. The rest is the bill of `{plan.REST}`, over "
            f"{rest.spec.profile.seconds} s with stalls, scaled to the size of the warm pool."
        )
        rows = []
        for run in bursts:
            day = cost.day(run, rest)
            dollars = (f"{it:.3f}" for it in (day.vms, day.bursts, day.rest, day.over_provisioned))
            rows.append((run.spec.query, run.spec.case_name, *dollars, f"{day.ratio:.1%}"))
        yield table(("query", "case", "VMs", "bursts", "rest", "over-provisioned", "ratio"), rows)


def _batch(run: batch.Outcome) -> str:
    return (
        f"{run.work_seconds} elements that wait 1 s each, on {batch.SLOTS} slots with at most "
        f"{batch.FUNCTIONS} functions, took {run.seconds:.1f} s from the submission. They billed "
        f"{run.function_seconds:.0f} function-seconds, or ${run.dollars:.4f}."
    )


def _plots(runs: list[Result], folder: Path) -> Iterator[str]:
    for (query, case), group in groupby(runs, lambda run: (run.spec.query, run.spec.case_name)):
        file = f"{query}-{case}.png"
        plots.draw(f"{query}, {case}", list(group), folder / file)
        yield f"![{query}, {case}]({file})"


def _form(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)
