"""Turns a selection of queries, cases and systems into waves of runs."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from sponge_bench.burst import batch, plan, result, traces, waves
from sponge_bench.burst.trial import Setting


@dataclass(frozen=True)
class Selection:
    queries: list[str]
    cases: list[str]
    systems: list[str]
    scale: float
    resume: bool

    def specs(self, cases: dict[str, plan.Case]) -> list[plan.Spec]:
        return [
            plan.Spec(query, name, system, case.profile(self.scale))
            for name, case in cases.items()
            for query in case.queries
            for system in case.systems
            if name in self.cases and query in self.queries and system in self.systems
        ]


def run(selection: Selection, setting: Setting) -> None:
    """Only the runs at rest share the machine. The SDKs that any other starts would starve them."""
    done = [r.spec for r in result.load_all(setting.runs) if selection.resume and not r.error]
    specs = [spec for spec in selection.specs(plan.CASES) if spec not in done]
    at_rest = [spec for spec in specs if spec.profile.shape == "steady"]
    for wave in [at_rest, *([spec] for spec in specs if spec not in at_rest)]:
        if wave:
            waves.run(wave, setting)
    if plan.BATCH in selection.cases and not (selection.resume and batch.load(setting.folder)):
        batch.run(selection.scale, setting.folder)
    for spec in specs:
        if not result.find(result.load_all(setting.runs), spec, plan.LATE, plan.REFERENCE):
            waves.run([dataclasses.replace(spec, system=plan.REFERENCE)], setting)


def record(selection: Selection, setting: Setting, folder: Path) -> list[result.Result]:
    """Saves the traces of the runs that do not fail."""
    results = [waves.run([spec], setting)[0] for spec in selection.specs(plan.TRACES)]
    for each in results:
        if not each.error:
            traces.save(each, setting.log_of(each.spec), folder)
    return results
