"""One run, from starting its servers to saving its result."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sponge_bench.burst import cgroups, pipelines, plan, receipts
from sponge_bench.burst.cloud import Cloud
from sponge_bench.burst.job import Job
from sponge_bench.burst.result import WARM, Invocation, Result
from sponge_bench.common import servers
from sponge_bench.generator import origin, source

_START_SECONDS = 300
_OVERTIME_SECONDS = 180
# Start-up is over when a run uses less CPU than this, for this long.
_QUIET_CORES, _QUIET_SECONDS = 0.6, 1.0
_CANCEL_AFTER_SECONDS = 2
_JOINED = "has joined the job"
_JAVA = {"JAVA_TOOL_OPTIONS": pipelines.JAVA_FLAGS}


@dataclass(frozen=True)
class Setting:
    """What all runs share."""

    program: str
    folder: Path
    cgroup: Path | None
    # The cores that runs side by side may be expected to use; 0 runs each alone.
    cores: float

    @property
    def runs(self) -> Path:
        return self.folder / "runs"


class Trial:
    """Call `start`, `warm_up`, `settle` and `begin`, and then `tick` until it is `over`."""

    def __init__(self, spec: plan.Spec, setting: Setting) -> None:
        self.spec = spec
        self.result = Result(spec)
        self.over = False
        self._setting = setting
        self._resources = contextlib.ExitStack()
        self._cloud: Cloud | None = None
        self._job: Job | None = None
        self._origin = time.time()
        self._next_kill = float(spec.profile.lead + 1)

    def start(self) -> None:
        spec, program, enter = self.spec, self._setting.program, self._resources.enter_context
        self._folder = Path(enter(tempfile.TemporaryDirectory(prefix="sponge-burst-")))
        self._groups = enter(contextlib.closing(cgroups.Groups(self._folder, self._setting.cgroup)))
        log = self._setting.runs / f"{spec.name}.log"
        serve = [program, "serve", "--slots", str(spec.slots)]
        if spec.has_cloud:
            bootstrap = str(self._groups.function_wrapper([program, "function"]))
            cloud = [program, "local-cloud", "--bootstrap", bootstrap]
            cloud += ["--vm-program", str(self._groups.rented_wrapper([program]))]
            cloud += ["--boot-time", str(plan.LATE_SECONDS)]
            address = enter(servers.listening(cloud, log.with_suffix(".cloud.log"), _JAVA)).address
            self._cloud = Cloud(address)
            serve += ["--local-cloud", address]
        if spec.rents:
            serve += ["--worker-listen=127.0.0.1:0", f"--cluster-key={self._folder / 'key'}"]
            serve += ["--ec2-template=worker", "--vm-slots=1"]
        endpoint = enter(
            servers.listening([str(self._groups.vm_wrapper(serve))], log, _JAVA)
        ).address
        self._resources.callback(self._groups.limit, None, None)
        if spec.system == plan.REFERENCE:
            self._announce(origin.align(time.time() - spec.profile.seconds - 2))
        job_id = pipelines.submit(spec, endpoint, program, self._folder)
        self._job = enter(contextlib.closing(Job(endpoint, job_id)))

    def warm_up(self) -> None:
        """Waits for the SDK and the warm pool, and starts Java's warm-up events."""
        job = self._job
        assert job
        if self.spec.system == plan.REFERENCE:
            return
        self._wait("its source", lambda: source.WAITING in job.metrics()[0])
        if self.spec.system == plan.SPONGE:
            self._wait("its warm pool", lambda: any(WARM.match(text) for _, text in job.messages))
        if self.spec.query == plan.JAVA:
            if self.spec.system == plan.SPONGE:  # So that the functions get their part.
                self._groups.limit(2 * self.spec.share, None)
            origin.announce(self._folder / pipelines.WARM_UP_FILE, origin.upcoming())

    def settle(self) -> None:
        job = self._job
        assert job
        if self.spec.system == plan.REFERENCE:
            return
        if self.spec.query == plan.JAVA:
            # Each restriction has a counter for having played its part.
            counters = {f"warm{number}" for number in range(self.spec.restrictions)}
            self._wait("its warm-up", lambda: counters <= job.metrics()[0].keys())
        self._wait("start-up to end", self._is_quiet)

    def begin(self, second: int) -> None:
        """Applies the quotas, and starts the schedule at that second."""
        if self.spec.system == plan.REFERENCE:
            return
        self._groups.limit(self.spec.share * self.spec.slots, self.spec.share)
        self._announce(second)

    def tick(self) -> None:
        assert self._job
        now, profile = time.time() - self._origin, self.spec.profile
        self.result.cpu.append((now, *self._cpu_seconds()))
        if self.spec.rents:
            joined = sum(_JOINED in text for _, text in self._job.messages)
            self._groups.limit_rented(self.spec.share, joined)
        if self._cloud and self.spec.case == plan.KILL and self._next_kill <= now:
            self._next_kill += 1
            if now < profile.burst_end:
                self.result.kills += self._cloud.kill_a_function()
        cancel_at = profile.burst_end + min(profile.tail, _CANCEL_AFTER_SECONDS)
        if self._job.ended.is_set() or (not self.spec.runs_to_end and now > cancel_at):
            self.finish()
        elif now > profile.seconds + _OVERTIME_SECONDS:
            self.finish(f"Not done {_OVERTIME_SECONDS} s after its last event was due.")

    def finish(self, error: str | None = None) -> None:
        """Stops the run, and saves what there is of it."""
        result = self.result
        result.error, result.stopped = error, time.time() - self._origin
        try:
            with self._resources:
                if self._job:
                    self._collect(self._job)
        except Exception as failure:
            result.error = result.error or f"{type(failure).__name__}: {failure}"
        self.over = True
        result.save(self._setting.runs)

    def close(self) -> None:
        self._resources.close()

    def _collect(self, job: Job) -> None:
        result = self.result
        result.messages = [(at - self._origin, text) for at, text in job.messages]
        result.error = job.error or result.error
        self._groups.limit(None, None)
        if not job.ended.is_set():
            job.cancel()
        elif (state := job.state()) != "DONE":
            result.error = result.error or f"The job ended as {state}."
        result.counters, texts = job.metrics()
        result.output = receipts.read(texts, until=result.stopped)
        for each in self._cloud.invocations() if self._cloud else ():
            start, end = each["start"] - self._origin, (each["end"] or time.time()) - self._origin
            result.invocations.append(Invocation(start, end, each["cold"], each["outcome"]))
        for each in self._cloud.vms() if self._cloud else ():
            ended = each["end"] or time.time()
            result.vms.append((each["start"] - self._origin, ended - self._origin))
        if not result.output.count:
            result.error = result.error or "The job committed no result."

    def _announce(self, second: int) -> None:
        self._origin = second
        origin.announce(self._folder / pipelines.ORIGIN_FILE, second)

    def _cpu_seconds(self) -> tuple[float, float]:
        return self._groups.cpu_seconds(cgroups.VM), self._groups.cpu_seconds(cgroups.FUNCTIONS)

    def _is_quiet(self) -> bool:
        before = sum(self._cpu_seconds())
        time.sleep(_QUIET_SECONDS)
        if self._cloud and any(each["end"] is None for each in self._cloud.invocations()):
            return False
        return sum(self._cpu_seconds()) - before < _QUIET_CORES * _QUIET_SECONDS

    def _wait(self, what: str, condition: Callable[[], bool]) -> None:
        assert self._job
        deadline = time.monotonic() + _START_SECONDS
        while not condition():
            if self._job.ended.wait(0.25):
                raise RuntimeError(f"The job ended while waiting for {what}.")
            if time.monotonic() > deadline:
                raise RuntimeError(f"The job waited {_START_SECONDS} s for {what}.")
