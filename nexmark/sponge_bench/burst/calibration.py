"""Finds the rate at which each query takes 70 % of the VM's quota."""

import dataclasses
import json
from dataclasses import dataclass

from sponge_bench.burst import plan, waves
from sponge_bench.burst.result import Result
from sponge_bench.burst.trial import Setting
from sponge_bench.generator.schedule import Profile

_ROUNDS = 4
_PHASE_SECONDS, _SETTLING_SECONDS = 10, 3
_SATURATED = 0.93
# How far from the target the nearer of the two points may be, in use of the quota.
_REACH = 0.12


@dataclass(frozen=True)
class Load:
    """The steady rate, and the cores that the query takes with no events at all."""

    rate: int
    idle_cores: float = 0.0


def calibrate(
    queries: list[str], share: float, restrictions: int, setting: Setting
) -> dict[str, Load]:
    """Leaves out a query that cannot be calibrated. What is found is kept for later runs."""
    file = setting.folder / "calibration.json"
    cache = json.loads(file.read_text()) if file.exists() else {}
    known = cache.setdefault(f"{share} of a core, {restrictions} restrictions", {})
    guesses = {query: plan.QUERIES[query] * share for query in queries if query not in known}
    for attempt in range(1, _ROUNDS + 1):
        specs = [
            plan.Spec(query, plan.CALIBRATION, plan.CAPPED, _stairs(guess), share, restrictions)
            for query, guess in guesses.items()
        ]
        guesses = {}
        for wave in waves.pack(specs, lambda spec: spec.share, setting.cores):
            for result in waves.run(wave, setting):
                if result.error:
                    continue
                load, is_near = _fit(result)
                if is_near:
                    known[result.spec.query] = dataclasses.asdict(load)
                    file.write_text(json.dumps(cache, indent=2))
                elif attempt < _ROUNDS:
                    guesses[result.spec.query] = load.rate
                else:
                    result.error = "No rate takes 70 % of the quota. Try --share or --rates."
                    result.save(setting.runs)
    return {query: Load(**known[query]) for query in queries if query in known}


def _stairs(guess: float) -> Profile:
    """Two rates, the second a little above the guess and twice the first."""
    return Profile("step", max(round(guess * 0.55), 10), 2, _PHASE_SECONDS, _PHASE_SECONDS, 0)


def _fit(result: Result) -> tuple[Load, bool]:
    """The line through both phases, and whether they lie near enough to the target to trust it."""
    spec, rate = result.spec, result.spec.profile.rate
    low, high = (
        (result.vm_cores(start + _SETTLING_SECONDS, start + _PHASE_SECONDS) or 0) / spec.share
        for start in (0, _PHASE_SECONDS)
    )
    print(f"  {spec.query} takes {low:.0%} of the quota at {rate}/s, {high:.0%} at {2 * rate}/s")
    if high > _SATURATED:
        load = Load(rate // 2 if low > _SATURATED else round(rate * plan.TARGET_USE / low))
        return load, abs(low - plan.TARGET_USE) <= _REACH
    if high - low < 0.02:
        return Load(rate * 6 if high < plan.TARGET_USE else rate // 2), False
    multiple = min(max(1 + (plan.TARGET_USE - low) / (high - low), 0.25), 16)
    load = Load(round(rate * multiple), max(2 * low - high, 0) * spec.share)
    return load, multiple >= 0.5 and low - _REACH <= plan.TARGET_USE <= high + _REACH
