"""Checks the output of a Java query: by the suite's model, or else against the direct runner."""

import re
from collections import Counter
from pathlib import Path

from sponge_bench.common.baseline import SPONGE
from sponge_bench.nexmark import runners
from sponge_bench.nexmark.launch import launch
from sponge_bench.nexmark.outputs import difference
from sponge_bench.nexmark.queries import Query

_LIMIT_SECONDS = 300
_EVENTS = 10_000
# Half a minute of event time, which is several windows. The models know one generator.
_OPTIONS = ["--numEventGenerators=1", "--firstEventRate=300", "--nextEventRate=300"]
_RESULT = re.compile(r"\.Results: TimestampedValue\((.*), (\S+)\)$", re.MULTILINE)


def check(query: Query, mode: str, folder: Path) -> str | None:
    """Returns what is wrong."""
    options = [*query.flags(mode, _EVENTS), *_OPTIONS]
    options.append("--assertCorrectness=true" if query.has_model else "--logResults=true")
    outputs = []
    for runner in [SPONGE] if query.has_model else [SPONGE, runners.DIRECT]:
        log = folder / f"{query.name}-{mode}-{runner}.log"
        run = launch(runner, options, log, _LIMIT_SECONDS)
        if run.failure or run.events != _EVENTS or not run.results:
            return f"{runner}: {run.failure or f'{run.results} results of {run.events} events'}"
        if query.has_model:
            return None
        results = _RESULT.findall(log.read_text(errors="replace"))
        if len(results) != run.results:
            return f"{runner} counted {run.results} results and logged {len(results)}"
        outputs.append(_comparable(query, results))
    return difference(*outputs)


def _comparable(query: Query, results: list[tuple[str, str]]) -> Counter[object]:
    """Results are values with timestamps. What depends on when a trigger fired is left out."""
    if query.name == "q12":
        bids: Counter[object] = Counter()
        for value, _ in results:
            bidder, count = re.findall(r"\d+", value)
            bids[bidder] += int(count)
        return bids
    return Counter(results)
