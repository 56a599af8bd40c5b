"""A message queue in a folder, which forgets what has been acknowledged."""

import uuid
from pathlib import Path

import apache_beam as beam
from apache_beam.utils.timestamp import Duration

from kit.sources import ENDLESS, Offsets
from kit.waiting import wait_for


class Queue:
    """Message n is a file of that name. Its reader removes it when the bundle is finalized."""

    def __init__(self, folder):
        self._folder = Path(folder).absolute()
        (self._folder / "messages").mkdir(parents=True, exist_ok=True)
        self._sent = 0

    def send(self, count):
        for number in range(self._sent, self._sent + count):
            (self._folder / "messages" / str(number)).touch()
        self._sent += count

    def wait_until_empty(self):
        last = self._folder / "messages" / str(self._sent - 1)
        wait_for(lambda: not last.exists(), "the last message to be acknowledged")

    def poison(self):
        (self._folder / "poison").touch()

    def cure(self):
        (self._folder / "poison").unlink()

    def take_result(self):
        (file,) = self._folder.glob("result-*")
        count = int(file.read_text())
        file.unlink()
        return count

    def count(self, pipeline, label="Count"):
        """Counts the messages in one long window."""
        (
            pipeline
            | beam.Impulse()
            | "Receive" >> beam.ParDo(_Receive(self._folder))
            | beam.WindowInto(beam.window.FixedWindows(10**6))
            | label >> beam.CombinePerKey(sum)
            | "Report" >> beam.MapTuple(self._report)
        )

    def _report(self, _, count):
        (self._folder / f"result-{uuid.uuid4()}").write_text(str(count))


class _Receive(beam.DoFn):
    def __init__(self, folder):
        self._folder = folder

    @beam.DoFn.unbounded_per_element()
    def process(
        self,
        _,
        finalizer=beam.DoFn.BundleFinalizerParam,
        tracker=beam.DoFn.RestrictionParam(Offsets(ENDLESS)),
    ):
        if (self._folder / "poison").exists():
            raise ValueError("poison")
        messages, start = self._folder / "messages", tracker.current_restriction().start
        for number in sorted(int(file.name) for file in messages.iterdir()):
            if number < start:
                continue
            if not tracker.try_claim(number):
                return
            yield beam.window.TimestampedValue(("all", 1), 0)
            finalizer.register((messages / str(number)).unlink)
        tracker.defer_remainder(Duration(0.05))
