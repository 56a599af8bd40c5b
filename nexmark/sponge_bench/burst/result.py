"""What a run measured, as it is saved. Times are in seconds after the origin."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from sponge_bench.burst import plan
from sponge_bench.burst.receipts import Output
from sponge_bench.generator.schedule import Profile

_FIRST_OFFLOAD = "The first offloaded bundle has committed"


@dataclass(frozen=True)
class Invocation:
    start: float
    end: float
    cold: bool
    outcome: str

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass
class Result:
    spec: plan.Spec
    error: str | None = None
    output: Output = field(default_factory=lambda: Output(0, 0, []))
    # What the controller saw just before the burst.
    use_percent: int | None = None
    invocations: list[Invocation] = field(default_factory=list)
    # When each rented VM was asked for, and when it ended.
    vms: list[tuple[float, float]] = field(default_factory=list)
    kills: int = 0
    counters: dict[str, int] = field(default_factory=dict)
    messages: list[tuple[float, str]] = field(default_factory=list)

    def save(self, folder: Path) -> None:
        draft = folder / f"{self.spec.name}.draft"
        draft.write_text(json.dumps(dataclasses.asdict(self)))
        draft.rename(draft.with_suffix(".json"))
        lines = (f"{second:9.3f} {text}\n" for second, text in self.messages)
        draft.with_suffix(".messages.txt").write_text("".join(lines))

    def peak_p99(self) -> float:
        """The first half of the lead is left out: each stage's first bundle sets it up."""
        first = self.spec.profile.lead / 2
        return max((p99 for second, p99 in self.output.p99 if second >= first), default=0.0)

    def first_offload(self) -> float | None:
        """From the start of the burst to the first commit of a function after it."""
        lead = self.spec.profile.lead
        times = (at for at, text in self.messages if text.startswith(_FIRST_OFFLOAD))
        return next((at - lead for at in times if at >= lead), None)

    def functions_at(self, second: float) -> int:
        return sum(each.start <= second < each.end for each in self.invocations)

    def vms_at(self, second: float) -> int:
        return sum(start <= second < end for start, end in self.vms)


def load_all(folder: Path) -> list[Result]:
    results = []
    for file in sorted(folder.glob("*.json")):
        saved = json.loads(file.read_text())
        saved["spec"]["profile"] = Profile(**saved["spec"]["profile"])
        saved["spec"] = plan.Spec(**saved["spec"])
        saved["output"] = Output(**saved["output"])
        saved["invocations"] = [Invocation(**each) for each in saved["invocations"]]
        results.append(Result(**saved))
    return results


def find(results: list[Result], spec: plan.Spec, *systems: str) -> Result | None:
    """A successful run of one of those systems on the same input."""
    for result in results:
        if result.spec.system in systems and result.spec.same_input(spec) and not result.error:
            return result
    return None
