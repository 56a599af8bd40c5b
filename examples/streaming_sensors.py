"""Averages a live stream of sensor readings in windows, and prints each window as it closes.

python examples/streaming_sensors.py --runner=beam_sponge.SpongeRunner [--seconds 10]
"""

import argparse
import random
import time
from collections.abc import Iterator

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import window
from apache_beam.transforms.periodicsequence import PeriodicImpulse

USUAL_CELSIUS = {"cellar": 12.0, "kitchen": 21.0, "roof": 30.0}
WINDOW_SECONDS = 2


def read_sensors(_tick: float) -> Iterator[tuple[str, float]]:
    for sensor, usual in USUAL_CELSIUS.items():
        yield sensor, random.gauss(usual, 1.5)


def describe(sensor: str, mean: float, span: window.IntervalWindow = beam.DoFn.WindowParam) -> str:
    start, end = (time.strftime("%X", time.localtime(int(t))) for t in (span.start, span.end))
    return f"{start} to {end}  {sensor:<8}{mean:5.1f} C"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="how long the stream lasts")
    args, beam_args = parser.parse_known_args()

    now = time.time()
    with beam.Pipeline(options=PipelineOptions(beam_args, streaming=True)) as pipeline:
        (
            pipeline
            | PeriodicImpulse(now, now + args.seconds, fire_interval=0.1)
            | beam.FlatMap(read_sensors)
            | beam.WindowInto(window.FixedWindows(WINDOW_SECONDS))
            | beam.combiners.Mean.PerKey()
            | beam.MapTuple(describe)
            | beam.Map(print)
        )


if __name__ == "__main__":
    main()
