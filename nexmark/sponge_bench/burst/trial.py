"""One run, from starting its servers to saving its result."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sponge_bench.burst import pauses, pipelines, plan, receipts
from sponge_bench.burst.cloud import Cloud
from sponge_bench.burst.job import Job
from sponge_bench.burst.result import Invocation, Result
from sponge_bench.common import servers
from sponge_bench.common.cluster import Cluster
from sponge_bench.generator import origin, source

_START_SECONDS = 300
_OVERTIME_SECONDS = 180
_WARM, _JOINED = "functions are warm", "has joined the job"


@dataclass(frozen=True)
class Setting:
    """What all runs share."""

    program: str
    folder: Path

    @property
    def runs(self) -> Path:
        return self.folder / "runs"

    def log_of(self, spec: plan.Spec) -> Path:
        """That of its service."""
        return self.runs / f"{spec.name}.log"


class Trial:
    """Call `start`, `warm_up` and `begin`, and then `tick` until it is `over`."""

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
        log, takes_workers = self._setting.log_of(spec), spec.rents or spec.case.workers > 0
        flags = [] if takes_workers else [f"--slots={spec.case.slots}"]
        if spec.system != plan.REFERENCE:
            cloud = [program, "local-cloud", f"--share={self._folder}"]
            cloud += [f"--boot-time={plan.LATE_SECONDS}"]
            cloud_log, java = log.with_suffix(".cloud.log"), {"JAVA_TOOL_OPTIONS": plan.JAVA_FLAGS}
            address = enter(servers.listening(cloud, cloud_log, java)).address
            self._cloud = Cloud(address)
            flags += [f"--local-cloud={address}"]
        if spec.rents:
            flags += ["--ec2-template=worker", "--vm-slots=1"]
        if spec.case_name in plan.TRACES:
            flags += ["--log-level=debug", "--log-format=json"]
        self._cluster = enter(Cluster(*flags, takes_workers=takes_workers, log=log))
        for _ in range(spec.case.workers):
            self._cluster.add_worker(flags=["--log-level=error"])
        if spec.system == plan.REFERENCE:
            self._announce(origin.align(time.time() - spec.profile.seconds - 2))
        job_id = pipelines.submit(spec, self._cluster.endpoint, program, self._folder)
        self._job = enter(contextlib.closing(Job(self._cluster.endpoint, job_id)))

    def warm_up(self) -> None:
        """Waits for the SDKs, the workers and the warm pool."""
        job, cloud = self._job, self._cloud
        if not job or not cloud:
            return
        if not self.spec.case.backfill:
            self._wait("its source", lambda: source.WAITING in job.metrics()[0])
        self._wait("its workers", lambda: job.said(_JOINED) >= self.spec.case.workers)
        if self.spec.system == plan.SPONGE:
            self._wait("its warm pool", lambda: job.said(_WARM) > 0)
        self._wait("its functions to go", lambda: all(it["end"] for it in cloud.invocations()))

    def begin(self, second: int) -> None:
        """Starts the schedule at that second."""
        case, profile = self.spec.case, self.spec.profile
        if self.spec.system != plan.REFERENCE:
            self._announce(second - case.backfill)
        if case.pause:
            start, end = second + profile.lead, second + profile.burst_end
            pausing = pauses.repeated(case.pause, self._cluster.service, start, end)
            self._resources.enter_context(pausing)

    def tick(self) -> None:
        assert self._job
        now, profile = time.time() - self._origin, self.spec.profile
        if self.result.use_percent is None and profile.lead - 2 <= now < profile.lead:
            self.result.use_percent = self._job.metrics()[0].get("use_percent", 0)
        if self._cloud and self.spec.case.kills and self._next_kill <= now < profile.burst_end:
            self._next_kill += 1
            self.result.kills += self._cloud.kill_a_function()
        if self._job.ended.is_set():
            self.finish()
        elif now > profile.seconds + _OVERTIME_SECONDS:
            self.finish(f"Not done {_OVERTIME_SECONDS} s after its last event was due.")

    def finish(self, error: str | None = None) -> None:
        """Stops the run, and saves what there is of it."""
        result = self.result
        result.error = error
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
        if not job.ended.is_set():
            job.cancel()
        elif (state := job.state()) != "DONE":
            result.error = result.error or f"The job ended as {state}."
        result.counters, texts = job.metrics()
        result.output = receipts.read(texts)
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

    def _wait(self, what: str, condition: Callable[[], bool]) -> None:
        assert self._job
        deadline = time.monotonic() + _START_SECONDS
        while not condition():
            if self._job.ended.wait(0.25):
                raise RuntimeError(f"The job ended while waiting for {what}.")
            if time.monotonic() > deadline:
                raise RuntimeError(f"The job waited {_START_SECONDS} s for {what}.")
