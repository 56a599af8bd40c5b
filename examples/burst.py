"""A stream of orders with a built-in burst. Its results and its scaling show on your terminal.

python examples/burst.py --runner=beam_sponge.SpongeRunner --local_cloud
python examples/burst.py --runner=beam_sponge.SpongeRunner --job_endpoint=localhost:8099
"""

import argparse
import logging
import math
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import window
from apache_beam.transforms.periodicsequence import PeriodicImpulse

TICK_SECONDS = 0.1
WINDOW_SECONDS = 5
# So a slot checks 100 orders a second. The calm load needs one slot, and the burst six.
CHECK_SECONDS = 0.01
CALM_RATE, BURST_RATE = 80, 600


@dataclass(frozen=True)
class Schedule:
    """In seconds since 1970."""

    burst_start: float
    burst_end: float


def place_orders(tick: float, schedule: Schedule) -> Iterator[float]:
    rate = BURST_RATE if schedule.burst_start <= tick < schedule.burst_end else CALM_RATE
    for _ in range(round(rate * TICK_SECONDS)):
        yield random.uniform(1, 100)


def check_for_fraud(dollars: float) -> tuple[str, float]:
    """Stands in for a call to a model or to another service."""
    time.sleep(CHECK_SECONDS)
    return "orders", dollars


def report(
    _key: str, totals: tuple[int, float], span: window.IntervalWindow = beam.DoFn.WindowParam
) -> None:
    """What a worker logs comes back to the terminal that has submitted the job."""
    orders, dollars = totals
    delay = time.time() - float(span.end)
    text = f"{orders:5} orders for ${dollars:6.0f}, out {delay:.1f} s after their window"
    logging.getLogger("orders").info(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calm", type=float, default=40, help="seconds before the burst")
    parser.add_argument("--burst", type=float, default=25, help="seconds of the burst")
    args, beam_args = parser.parse_known_args()
    logging.basicConfig(format="%(asctime)s  %(message)s", datefmt="%X", force=True)
    logging.getLogger("beam_sponge").setLevel(logging.INFO)

    # A private service gets two slots, as the VM on AWS has. Your own flags override these.
    defaults = ["--streaming", "--sponge_slots=2", "--warm_functions=8", "--max_dollars_per_hour=2"]
    defaults += ["--default_sdk_harness_log_level=WARNING"]
    defaults += ['--sdk_harness_log_level_overrides={"orders": "INFO"}']
    start = WINDOW_SECONDS * math.ceil(time.time() / WINDOW_SECONDS)
    schedule = Schedule(start + args.calm, start + args.calm + args.burst)
    with beam.Pipeline(options=PipelineOptions([*defaults, *beam_args])) as pipeline:
        (
            pipeline
            | PeriodicImpulse(start, schedule.burst_end + 15, fire_interval=TICK_SECONDS)
            | beam.FlatMap(place_orders, schedule)
            | beam.Reshuffle()
            | beam.Map(check_for_fraud)
            | beam.WindowInto(window.FixedWindows(WINDOW_SECONDS))
            | beam.CombinePerKey(
                beam.combiners.SingleInputTupleCombineFn(beam.combiners.CountCombineFn(), sum)
            )
            | beam.MapTuple(report)
        )


if __name__ == "__main__":
    main()
