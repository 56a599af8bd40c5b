"""What a job of the memory cases reports, once its results have been checked."""

from dataclasses import dataclass

from beam_sponge import SpongeResult
from sponge_bench.common.jobs import value


@dataclass(frozen=True)
class Outcome:
    seconds: float
    spilled_bytes: int
    checkpoints: int

    @classmethod
    def of(cls, result: SpongeResult, seconds: float) -> "Outcome":
        return cls(seconds, value(result, "spilled_bytes"), value(result, "checkpoints"))


def check(what: str, found: int, expected: int) -> None:
    if found != expected:
        raise RuntimeError(f"Expected {expected:,} as {what}, but found {found:,}.")
