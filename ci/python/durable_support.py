"""For the tests of checkpoints: a service that can be killed, and a stream with much state."""

import os
import signal
import subprocess
import uuid

import apache_beam as beam
import psutil
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import trigger, userstate, window

from beam_sponge.program import find_program
from offload_support import Collect, Run
from support import free_port, wait_for

RATE = 200
KEYS = 20


class DurableService:
    """`beam-sponge serve` on a port that it keeps over restarts. Its data `folder` may be None."""

    def __init__(self, folder, *flags, env=None, cwd=None):
        self.folder, self.store, self._cwd = folder, folder and folder / "store", cwd
        self.endpoint = f"127.0.0.1:{free_port()}"
        self._flags, self._mark = flags, uuid.uuid4().hex
        ours = {"SPONGE_PYTHON_MAIN": "beam_sponge.worker", "SERVICE_MARK": self._mark}
        self._env = {**os.environ, **ours, **(env or {})}
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def start(self, slots=1):
        flags = [f"--listen={self.endpoint}", f"--slots={slots}"]
        flags += [f"--data-dir={self.folder}"] if self.folder else []
        command = [find_program(), "serve", *flags, *self._flags]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=self._env, cwd=self._cwd
        )
        assert self.process.stdout.readline().startswith("Listening on")

    def stop(self, how):
        """Also checks that its workers go with it."""
        self.process.send_signal(how)
        self.process.wait()
        self.process.stdout.close()
        wait_for(lambda: not self.processes(), "the service's workers to end")

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def restart(self, how=signal.SIGKILL, slots=1):
        self.stop(how)
        self.start(slots)

    def processes(self):
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("SERVICE_MARK") == self._mark
        ]

    def pipeline(self, *flags):
        """With workers that the service starts, so that another service can start them again."""
        ours = [
            "--runner=beam_sponge.SpongeRunner",
            f"--job_endpoint={self.endpoint}",
            "--environment_type=PROCESS",
            f"--environment_options=process_command={find_program()}",
            "--checkpoint_interval=0.2",
        ]
        return beam.Pipeline(options=PipelineOptions([*ours, *flags]))

    def run(self, pipeline):
        return Run(pipeline, self.endpoint)

    def logs(self, job_id):
        command = [find_program(), "jobs", "logs", job_id, f"--endpoint={self.endpoint}"]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def savepoint(self, job_id):
        command = [find_program(), "jobs", "savepoint", job_id, f"--endpoint={self.endpoint}"]
        return subprocess.run(command, capture_output=True, text=True)


def has_contact(run):
    """False while the client has not found a restarted service."""
    try:
        return run.result.state
    except RuntimeError:
        return False


def checkpoint(run, counter="checkpoints", least=0):
    """Waits until a counter has reached `least`, and then for a checkpoint that covers that."""
    wait_for(lambda: has_contact(run), "the service")
    wait_for(lambda: run.count(counter) >= least, f"{counter} to reach {least}")
    before = run.count("checkpoints")
    wait_for(lambda: run.count("checkpoints") >= before + 2, "two more checkpoints")


class Ledger(beam.DoFn):
    """Numbers the elements of each key, and sums them when the input ends."""

    SEEN = userstate.BagStateSpec("seen", beam.coders.VarIntCoder())
    END = userstate.TimerSpec("end", userstate.TimeDomain.WATERMARK)

    def process(
        self,
        element,
        seen=beam.DoFn.StateParam(SEEN),
        end=beam.DoFn.TimerParam(END),
        within=beam.DoFn.WindowParam,
    ):
        key, n = element
        position = len(list(seen.read()))
        yield ["position", key, position]
        seen.add(n)
        if position == 0:
            end.set(within.max_timestamp())

    @userstate.on_timer(END)
    def at_end(self, key=beam.DoFn.KeyParam, seen=beam.DoFn.StateParam(SEEN)):
        yield ["total", key, sum(seen.read())]


def keyed(pipeline, source):
    pairs = beam.Map(lambda n: (n % KEYS, n)).with_output_types(tuple[int, int])
    return pipeline | "Read" >> source.read() | "Key" >> pairs


def expected_ledger(count):
    positions = [["position", n % KEYS, n // KEYS] for n in range(count)]
    return sorted(positions + [["total", k, sum(range(k, count, KEYS))] for k in range(KEYS)])


def every_kind_of_state(pipeline, source):
    pairs = keyed(pipeline, source)
    seconds = pairs | "Seconds" >> beam.WindowInto(window.FixedWindows(1))
    largest = seconds | beam.Values() | beam.CombineGlobally(max).without_defaults()
    each_pane = {
        "trigger": trigger.Repeatedly(trigger.AfterCount(7)),
        "accumulation_mode": trigger.AccumulationMode.DISCARDING,
    }
    branches = [
        pairs | "Ledger" >> beam.ParDo(Ledger()),
        pairs
        | "Slide" >> beam.WindowInto(window.SlidingWindows(2, 1))
        | "Group" >> beam.GroupByKey()
        | "Sum" >> beam.MapTuple(lambda key, ns: ["sliding", min(ns), max(ns), sum(ns)]),
        pairs
        | "Sessions" >> beam.WindowInto(window.Sessions(1))
        | "Combine" >> beam.CombinePerKey(sum)
        | "Label" >> beam.MapTuple(lambda key, total: ["session", key, total]),
        pairs
        | "Panes" >> beam.WindowInto(window.GlobalWindows(), **each_pane)
        | "Gather" >> beam.GroupByKey()
        | "Scatter" >> beam.FlatMapTuple(lambda key, ns: [["pane", n] for n in ns]),
        seconds
        | "Compare"
        >> beam.Map(lambda pair, top: ["side", pair[1], top], beam.pvalue.AsSingleton(largest)),
    ]
    for number, branch in enumerate(branches):
        branch | f"Collect {number}" >> beam.ParDo(Collect())


def expected_of_every_kind(count):
    """For a `count` that fills whole seconds."""
    found = expected_ledger(count)
    for key in range(KEYS):
        found.append(["session", key, sum(range(key, count, KEYS))])
        for start in range(-RATE, count, RATE):
            ns = range(max(start, 0) + key, min(start + 2 * RATE, count), KEYS)
            found.append(["sliding", ns[0], ns[-1], sum(ns)])
    found += [["pane", n] for n in range(count)]
    found += [["side", n, n // RATE * RATE + RATE - 1] for n in range(count)]
    return sorted(found)
