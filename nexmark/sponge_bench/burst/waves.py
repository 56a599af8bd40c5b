"""Runs trials side by side. All of a wave start up before any of it is measured."""

import contextlib
import time
from collections.abc import Callable
from operator import methodcaller

from sponge_bench.burst import plan
from sponge_bench.burst.result import Result
from sponge_bench.burst.trial import Setting, Trial
from sponge_bench.generator import origin

_TICK_SECONDS = 0.25


def run(specs: list[plan.Spec], setting: Setting) -> list[Result]:
    print(f"{time.strftime('%T')} {', '.join(spec.name for spec in specs)}", flush=True)
    trials = [Trial(spec, setting) for spec in specs]
    with contextlib.ExitStack() as resources:
        for trial in trials:
            resources.callback(trial.close)

        for step in (Trial.start, Trial.warm_up):
            _each(trials, step)
        _each(trials, methodcaller("begin", origin.upcoming()))
        while not all(trial.over for trial in trials):
            time.sleep(_TICK_SECONDS)
            _each(trials, Trial.tick)
    return [trial.result for trial in trials]


def _each(trials: list[Trial], step: Callable[[Trial], None]) -> None:
    """A trial that fails is saved as such, and the others go on."""
    for trial in trials:
        if trial.over:
            continue
        try:
            step(trial)
        except Exception as error:
            trial.finish(f"{type(error).__name__}: {error}")
        if trial.over:
            print(f"  {trial.spec.name}: {_summary(trial.result)}", flush=True)


def _summary(result: Result) -> str:
    if result.error:
        return f"FAILED: {result.error}"
    results = f"{result.output.count:,} results"
    if result.spec.system == plan.REFERENCE:
        return results
    return f"{results}, peak p99 {result.peak_p99():.2f} s"
