"""A stream with more work than one VM can do, which counts where its elements are processed.

It prints its id, and then the counts as JSON for each line of its standard input.
"""

import json
import os
import random
import sys
import time

import apache_beam as beam
from apache_beam.coders import BytesCoder
from apache_beam.transforms.periodicsequence import PeriodicImpulse
from apache_beam.transforms.userstate import BagStateSpec


class Tally(beam.DoFn):
    """Gives the job so much state that its workers store files of it."""

    def process(self, _pair, seen=beam.DoFn.StateParam(BagStateSpec("seen", BytesCoder()))):
        seen.add(os.urandom(20_000))


def work(_tick):
    time.sleep(0.04)
    assert os.getuid() != 0
    if "AWS_LAMBDA_FUNCTION_NAME" in os.environ:
        place = "function"
    else:
        place = "service" if os.path.exists("/etc/beam-sponge") else "worker"
    beam.metrics.Metrics.counter("places", place).inc()
    return random.randrange(1000), place


pipeline = beam.Pipeline(argv=["--runner=beam_sponge.SpongeRunner", "--streaming", *sys.argv[1:]])
ticks = pipeline | PeriodicImpulse(fire_interval=0.015) | beam.Reshuffle()
ticks | beam.Map(work).with_output_types(tuple[int, str]) | beam.ParDo(Tally())
result = pipeline.run()
print(result.job_id, flush=True)
for _ in sys.stdin:
    try:
        counters = result.metrics().query()["counters"]
    except RuntimeError:
        counters = []
    print(json.dumps({each.key.metric.name: each.committed for each in counters}), flush=True)
result.cancel()
