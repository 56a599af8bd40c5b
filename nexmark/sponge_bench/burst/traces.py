"""Turns the samples in a service's log into a trace for the controller's tests."""

import json
from pathlib import Path

from sponge_bench.burst.result import Result

_LOAD = ("work", "other_work", "queued", "lag", "useful_functions", "function_speed")
_SOURCE = ("elements", "work", "arrival_rate", "unread")


def save(result: Result, log: Path, folder: Path) -> None:
    """Its times count from when the first element was read."""
    entries = (json.loads(line) for line in log.read_text().splitlines() if line.startswith("{"))
    samples = [json.loads(entry["sample"]) for entry in entries if "sample" in entry]
    samples = [sample for sample in samples if sample["load"]["sources"]]
    first = next(sample["now"] for sample in samples if sample["load"]["sources"][0]["elements"])
    lines = [",".join(["now", "slots", "ready", *_LOAD, *(f"source_{name}" for name in _SOURCE)])]
    for sample in samples:
        load, (source,) = sample["load"], sample["load"]["sources"]
        values = [sample["now"] - first, sample["slots"], sample["ready"]]
        values += [*(load[name] for name in _LOAD), *(source[name] for name in _SOURCE)]
        if values[0] > -2:
            lines.append(",".join(f"{round(value, 3) + 0:g}" for value in values))
    name = result.spec.case_name.removeprefix("trace-")
    (folder / f"{name}.csv").write_text("\n".join(lines) + "\n")
