"""What is run: queries, cases and systems."""

from dataclasses import dataclass

from sponge_bench.generator.schedule import Profile

JAVA = "q5-java"
# Each query, with the events per second and core at which its calibration starts.
QUERIES = {"q1": 10000, "q4": 600, "q5": 4000, "q6": 600, "q7": 2500, "q8": 7000, JAVA: 200000}

SPONGE, NONE, LATE, OVER = SYSTEMS = ("sponge", "none", "late", "over")
# No quota, no functions and an origin in the past: it only provides the right output.
REFERENCE = "reference"
# Elastic, but with no money to spend.
CAPPED = "capped"

LATE_SECONDS = 25
# An elastic job starts a source's bundles this far apart. Another job starts them as soon as an
# event is due, which fills any quota with tiny bundles, so the baselines' source paces itself.
PACE_MS = 250
TARGET_USE = 0.7
_LEAD_SECONDS = 10


@dataclass(frozen=True)
class Case:
    queries: tuple[str, ...]
    systems: tuple[str, ...] = (SPONGE,)
    shape: str = "step"
    factor: int = 5
    seconds: int = 60
    tail: int = 10

    def profile(self, rate: int, scale: float) -> Profile:
        lead, burst, tail = (scaled(s, scale) for s in (_LEAD_SECONDS, self.seconds, self.tail))
        return Profile(self.shape, rate, self.factor, lead, burst, tail)


STEP, LONG, RAW, KILL, STEADY = "step", "long", "no-combine", "kill", "steady"
CASES = {
    STEP: Case(tuple(QUERIES), SYSTEMS),
    "10x": Case(("q1",), (SPONGE, LATE, OVER), factor=10),
    "30s": Case(("q5",), seconds=30),
    "120s": Case(("q1",), seconds=120),
    # Long enough for VMs to take over from functions, and to be given back.
    LONG: Case(("q1",), seconds=200, tail=40),
    "sine": Case(("q5",), shape="sine"),
    "gradual": Case(("q1",), shape="gradual"),
    RAW: Case(("q5",)),
    KILL: Case(("q5",)),
    # Long enough to see the warm pool refreshed.
    STEADY: Case(("q1",), shape="steady", seconds=170),
}
# Saturated throughput with and without the elastic machinery.
OVERHEAD = "overhead"
CALIBRATION = "calibration"


@dataclass(frozen=True)
class Spec:
    """One run. `share` is the part of a core that the VM and each function get."""

    query: str
    case: str
    system: str
    profile: Profile
    share: float
    restrictions: int
    repeat: int = 0
    # The source resumes only at multiples of this, if it is not 0.
    pause_ms: int = 0

    @property
    def name(self) -> str:
        return f"{self.query}-{self.case}-{self.system}" + (
            f"-{self.repeat}" if self.repeat else ""
        )

    @property
    def offloads(self) -> bool:
        return self.system in (SPONGE, LATE)

    @property
    def rents(self) -> bool:
        return self.system == LATE or (self.system, self.case) == (SPONGE, LONG)

    @property
    def has_cloud(self) -> bool:
        return self.offloads or self.system == CAPPED

    @property
    def runs_to_end(self) -> bool:
        return self.system not in (NONE, CAPPED)

    @property
    def slots(self) -> int:
        return self.profile.factor if self.system == OVER else 1

    def same_input(self, other: "Spec") -> bool:
        return (self.query, self.profile) == (other.query, other.profile)

    def job_options(self) -> dict[str, int]:
        # Checkpoints would take a part of the VM's small quota that its calibration does not know.
        return {"checkpoint_interval": 0, **self._scaling_options()}

    def _scaling_options(self) -> dict[str, int]:
        pool = self.profile.factor + 2
        # A slot has two partitions, so this gives one partition to each VM.
        vms = {"max_vms": pool, "max_slots": (pool + 1) // 2} if self.rents else {}
        if self.system == LATE:
            return {"max_functions": 0, **vms}
        if self.offloads:
            # An SDK that started under a quota would take many times as long as a real one.
            return {"warm_functions": pool, "max_functions": pool, **vms}
        return {"max_dollars_per_hour" if self.system == CAPPED else "max_functions": 0}


def scaled(seconds: int, scale: float) -> int:
    return max(round(seconds * scale), 4)
