"""What is run: queries, cases and systems."""

from dataclasses import dataclass, replace

from sponge_bench.generator.schedule import Profile

JAVA = "q5-java"
# For functions and rented VMs. The optimizing compilers of them all would fill a small machine.
JAVA_FLAGS = "-XX:TieredStopAtLevel=1"
QUERIES = ("q1", "q4", "q5", "q6", "q7", "q8", JAVA)

SPONGE, LATE = SYSTEMS = ("sponge", "late")
# No waits, no functions and an origin in the past: it only provides the right output.
REFERENCE = "reference"

LATE_SECONDS = 25
# At rest, for each slot.
EVENTS_PER_SECOND = 200


@dataclass(frozen=True)
class Pause:
    """Stops the SDKs of the VM, and with `whole_vm` its service too."""

    seconds: float
    every: float
    whole_vm: bool


@dataclass(frozen=True)
class Case:
    """Times are in seconds."""

    queries: tuple[str, ...]
    systems: tuple[str, ...] = (SPONGE,)
    shape: str = "step"
    factor: int = 5
    lead: int = 10
    seconds: int = 40
    tail: int = 8
    slots: int = 1
    # Beside the service, with one slot each.
    workers: int = 0
    # What an event waits for. The query's own work comes on top.
    wait: float = 0.0025
    pause: Pause | None = None
    kills: bool = False
    rents: bool = False
    # By how much the waits grow in the burst, and what the first event of each process waits.
    slowdown: float = 1
    first_wait: float = 0
    # The seconds of events that are due when the job begins.
    backfill: int = 0
    has_hot_key: bool = False
    watermark_follows_clock: bool = False

    def profile(self, scale: float) -> Profile:
        lead, burst, tail = (max(round(s * scale), 4) for s in (self.lead, self.seconds, self.tail))
        rate = EVENTS_PER_SECOND * (self.slots + self.workers)
        return Profile(self.shape, rate, self.factor, lead, burst, tail)


STEP, LONG, KILL, REST, STALLS = "step", "long", "kill", "rest", "stalls"
_STALL = Pause(0.6, every=10, whole_vm=True)
_STEADY = Case(("q1",), shape="steady", seconds=600, tail=0, pause=_STALL)
CASES = {
    STEP: Case(QUERIES, SYSTEMS),
    "10x": Case(("q1",), factor=10),
    "20x": Case(("q1",), factor=20),
    "workers": Case(("q5",), workers=3),
    KILL: Case(("q5",), seconds=30, tail=4, kills=True),
    # Long enough for VMs to take over from functions, and to be given back.
    LONG: Case(("q1",), seconds=150, tail=40, rents=True),
    REST: replace(_STEADY, queries=("q5",)),
    STALLS: replace(_STEADY, slots=2, wait=0.00225),
}
BATCH = "batch"

# The runs whose loads the controller's tests replay.
_SHORT = Case(("q1",), lead=8, seconds=14, tail=8)
_CALM = replace(_SHORT, shape="steady", slots=2, wait=0.00225)
TRACES = {
    "trace-step": replace(_SHORT, queries=("q5",)),
    "trace-sine": replace(_SHORT, shape="sine", seconds=30),
    "trace-stalls": replace(_CALM, pause=replace(_STALL, every=5)),
    "trace-gc-pauses": replace(_CALM, queries=("q5",), pause=Pause(1, every=7, whole_vm=False)),
    "trace-start": replace(_CALM, first_wait=1),
    "trace-backfill": replace(_SHORT, shape="steady", seconds=70, backfill=60),
    "trace-slow-database": replace(_SHORT, shape="steady", slowdown=5),
    "trace-hot-key": replace(
        _CALM, shape="step", factor=2, wait=0.0015, seconds=25, has_hot_key=True
    ),
    "trace-clock-watermark": replace(_SHORT, watermark_follows_clock=True),
}


@dataclass(frozen=True)
class Spec:
    """One run."""

    query: str
    case_name: str
    system: str
    profile: Profile

    @property
    def name(self) -> str:
        return f"{self.query}-{self.case_name}-{self.system}"

    @property
    def case(self) -> Case:
        if self.system == REFERENCE:
            return Case((self.query,), wait=0, slots=2)
        return (CASES | TRACES)[self.case_name]

    @property
    def rents(self) -> bool:
        return self.system == LATE or self.case.rents

    @property
    def pool(self) -> int:
        """The functions that are kept warm, or the most VMs."""
        return self.profile.factor * self.profile.rate // EVENTS_PER_SECOND + 2

    @property
    def restrictions(self) -> int:
        return 16 if self.pool <= 16 else 2 * self.pool

    def same_input(self, other: "Spec") -> bool:
        return (self.query, self.profile) == (other.query, other.profile)

    def job_options(self) -> dict[str, int]:
        # A cold start takes seconds of a core, which here would be the VM's. So those come first.
        warm = self.pool + self.case.kills * self.profile.burst
        functions = {"warm_functions": warm} if self.system == SPONGE else {"max_functions": 0}
        return functions | ({"max_vms": self.pool} if self.rents else {})
