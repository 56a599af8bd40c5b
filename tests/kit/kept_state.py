"""A stream with enough state to need files, which changes none of it once that is filled."""

import apache_beam as beam
from apache_beam.options.pipeline_options import PortableOptions
from apache_beam.transforms import userstate

from kit.jobs import checkpoint, gauge
from kit.outputs import Collect, results
from kit.sources import Burst
from kit.waiting import wait_for

KEYS, KEPT_BYTES = 200, 20_000


class Keep(beam.DoFn):
    """Fills the state of a key once, and at the end says how much that has."""

    KEPT = userstate.BagStateSpec("kept", beam.coders.BytesCoder())
    END = userstate.TimerSpec("end", userstate.TimeDomain.WATERMARK)

    def process(self, _, kept=beam.DoFn.StateParam(KEPT), end=beam.DoFn.TimerParam(END)):
        kept.add(bytes(KEPT_BYTES))
        end.set(beam.window.GlobalWindow().max_timestamp())

    @userstate.on_timer(END)
    def at_end(self, key=beam.DoFn.KeyParam, kept=beam.DoFn.StateParam(KEPT)):
        yield [key, sum(map(len, kept.read()))]


def keep(pipeline, source):
    pairs = pipeline | source.read() | beam.Map(lambda n: (n, n)).with_output_types(tuple[int, int])
    pairs | beam.ParDo(Keep()) | beam.ParDo(Collect())
    return pipeline


def successor(service, source, *flags):
    """Runs the stream of `kept`, with flags that may give it that one's state."""
    return service.run(keep(service.pipeline("--streaming", "--job_name=keeper", *flags), source))


def update_with_sdk(service, source, folder, script):
    """Updates the stream of `kept`, with a shell script as the command that starts its SDK."""
    command = folder / "sdk"
    command.write_text(f"#!/bin/sh\n{script}\n")
    command.chmod(0o755)
    pipeline = service.pipeline("--streaming", "--job_name=keeper", "--update")
    pipeline.options.view_as(PortableOptions).environment_options = [f"process_command={command}"]
    return service.run(keep(pipeline, source))


def kept(service, folder, *flags):
    """A stream that has filled its state and made a checkpoint of that."""
    source = Burst(folder, KEYS, 10 * KEYS, held=True)
    run = successor(service, source, *flags)
    source.begin()
    wait_for(lambda: (gauge(run, "checkpoint_bytes") or 0) > 0.9 * KEYS * KEPT_BYTES, "the state")
    checkpoint(run)
    return run, source


def finish(run, source):
    source.release()
    assert results(run) == [[key, KEPT_BYTES] for key in range(KEYS)]
