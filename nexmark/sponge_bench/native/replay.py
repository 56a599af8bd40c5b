"""Plays Arrow batches from files as a stream, as fast as the job takes them."""

import base64
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from beam_sponge.transforms import Aggregate
from beam_sponge.transforms.expansion import service_of

CHECKPOINT_SECONDS = 1


def _encode(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


class Recording(beam.DoFn, beam.RestrictionProvider):
    """Batches in order of their column `time`, in milliseconds. Python handles only their bytes."""

    def __init__(self, folder: Path, batches: Iterable[pa.RecordBatch]) -> None:
        folder.mkdir()
        self._folder, self._firsts = folder, list[int]()
        for number, batch in enumerate(batches):
            timed = batch.append_column("event_time", batch["time"])
            (folder / str(number)).write_bytes(_encode(timed))
            self._firsts.append(pc.min(batch["time"]).as_py())
            self._empty = base64.b64encode(_encode(batch.slice(0, 0))).decode()

    def read(self, pipeline: beam.Pipeline) -> beam.PCollection:
        streams = pipeline | beam.Impulse() | "Play" >> beam.ParDo(self).with_output_types(bytes)
        decode = service_of(pipeline).transform("from_arrow", empty_batch=self._empty)
        return streams | "Decode" >> decode

    def played_at(self, number: int) -> float:
        """When the job has last read this batch, on the clock of `time.time`."""
        return float((self._folder / f"{number}.played").read_text())

    def initial_restriction(self, _: bytes) -> OffsetRange:
        return OffsetRange(0, len(self._firsts))

    def create_tracker(self, restriction: OffsetRange) -> OffsetRestrictionTracker:
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, _: bytes, restriction: OffsetRange) -> int:
        return int(restriction.size())

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self,
        _: bytes,
        tracker: Any = beam.DoFn.RestrictionParam(),
        watermark: Any = beam.DoFn.WatermarkEstimatorParam(
            ManualWatermarkEstimator.default_provider()
        ),
    ) -> Iterator[TimestampedValue]:
        number = tracker.current_restriction().start
        while tracker.try_claim(number):
            (self._folder / f"{number}.played").write_text(str(time.time()))
            first = Timestamp(micros=1000 * self._firsts[number])
            watermark.set_watermark(first)
            yield TimestampedValue((self._folder / str(number)).read_bytes(), first)
            number += 1


@dataclass(frozen=True)
class Played:
    """The number of a job's results, the sum of their digests, and when it had the last."""

    count: int
    total: int
    ended_at: float
    checkpoints: int


def new_stream() -> beam.Pipeline:
    flags = ["--runner=beam_sponge.SpongeRunner", "--streaming", "--start_afresh"]
    return beam.Pipeline(
        options=PipelineOptions([*flags, f"--checkpoint_interval={CHECKPOINT_SECONDS}"])
    )


def _note(row: Any, path: str) -> None:
    Path(path).write_text(f"{row.n} {row.total} {time.time()}")


def play(results: beam.PCollection, digest: str, path: Path) -> Played:
    """Runs the pipeline of `results`, which are summed up in a window that ends with the stream."""
    century = beam.window.FixedWindows(100 * 365 * 86400)
    whole = results | "Whole" >> beam.WindowInto(century)
    totals = whole | "Totals" >> Aggregate(["count(*) AS n", f"sum({digest}) AS total"])
    totals | beam.Map(_note, str(path))
    result = results.pipeline.run()
    result.wait_until_finish()
    counters = {it.key.metric.name: it.committed for it in result.metrics().query()["counters"]}
    count, total, ended_at = path.read_text().split()
    return Played(int(count), int(total), float(ended_at), counters.get("checkpoints", 0))
