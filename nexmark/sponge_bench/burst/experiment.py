"""Turns a selection of queries, cases and systems into waves of runs."""

import dataclasses
from dataclasses import dataclass

from sponge_bench.burst import plan, result, waves
from sponge_bench.burst.calibration import Load
from sponge_bench.burst.trial import Setting
from sponge_bench.generator.schedule import Profile

_OVERHEAD_QUERY, _OVERHEAD_SECONDS, _OVERHEAD_FACTOR = "q1", 12, 20
# What functions take for work that one slot would do in a unit of time.
_SPREAD = 1.5


@dataclass(frozen=True)
class Selection:
    queries: list[str]
    cases: list[str]
    systems: list[str]
    scale: float
    share: float
    restrictions: int
    repeats: int
    baseline_pause_ms: int
    resume: bool

    def needed_queries(self) -> list[str]:
        used = {query for query, _, _ in self.bursts()}
        if plan.OVERHEAD in self.cases:
            used.add(_OVERHEAD_QUERY)
        return [query for query in self.queries if query in used]

    def bursts(self) -> list[tuple[str, str, str]]:
        return [
            (query, name, system)
            for name, case in plan.CASES.items()
            for query in case.queries
            for system in case.systems
            if name in self.cases and query in self.queries and system in self.systems
        ]


def run(selection: Selection, loads: dict[str, Load], setting: Setting) -> None:
    def spec(query: str, case: str, system: str, profile: Profile, repeat: int = 0) -> plan.Spec:
        share, restrictions = selection.share, selection.restrictions
        pause = selection.baseline_pause_ms if system in (plan.NONE, plan.OVER) else 0
        return plan.Spec(query, case, system, profile, share, restrictions, repeat, pause)

    def overhead() -> None:
        if plan.OVERHEAD not in selection.cases or _OVERHEAD_QUERY not in loads:
            return
        rate = loads[_OVERHEAD_QUERY].rate * _OVERHEAD_FACTOR
        profile = Profile("steady", rate, 1, plan.scaled(_OVERHEAD_SECONDS, selection.scale), 0, 0)
        for stale in setting.runs.glob(f"{_OVERHEAD_QUERY}-{plan.OVERHEAD}-*"):
            stale.unlink()
        for repeat in range(1, selection.repeats + 1):
            for system in (plan.CAPPED, plan.NONE):
                waves.run([spec(_OVERHEAD_QUERY, plan.OVERHEAD, system, profile, repeat)], setting)

    specs = [
        spec(query, case, system, plan.CASES[case].profile(loads[query].rate, selection.scale))
        for query, case, system in selection.bursts()
        if query in loads
    ]
    steady = [each for each in specs if each.case == plan.STEADY]
    done = [r.spec for r in result.load_all(setting.runs) if selection.resume and not r.error]
    bursts = [each for each in specs if each.case != plan.STEADY and each not in done]
    packed = waves.pack(bursts, lambda each: _cores(each, loads[each.query]), setting.cores)
    print(f"{len(bursts)} runs with a burst, in {len(packed)} waves", flush=True)
    for wave in packed:
        waves.run(wave, setting)

    if steady and setting.cores:
        waves.run(steady, setting, meanwhile=overhead)
    else:
        for each in steady:
            waves.run([each], setting)
        overhead()

    for each in specs:
        saved = result.load_all(setting.runs)
        if each.offloads and not result.find(saved, each, plan.OVER, plan.REFERENCE):
            case = plan.STEP if each.case in (plan.RAW, plan.KILL) else each.case
            waves.run([dataclasses.replace(each, case=case, system=plan.REFERENCE)], setting)


def _cores(spec: plan.Spec, load: Load) -> float:
    """The CPU that a run is expected to use in its burst."""
    if spec.system == plan.NONE:
        return spec.share
    if spec.system == plan.OVER:
        return spec.share * spec.slots * (plan.TARGET_USE if spec.pause_ms else 1)
    # Calibration overrates the cost of idling, since small bundles cost more for each event.
    work = spec.profile.factor * (plan.TARGET_USE * spec.share - load.idle_cores / 2)
    return spec.share + work * _SPREAD
