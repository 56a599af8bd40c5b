"""Our SDK processes patch Beam's harness. Users must see no difference but in speed."""

import dataclasses
import datetime
import random
import shutil
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.runners.worker import statecache
from apache_beam.utils.timestamp import Timestamp

from beam_sponge import patches, shortcuts

BEAM = Path(beam.__file__).parent


@pytest.mark.parametrize("patch", patches.PATCHES, ids=lambda patch: patch.name)
def test_every_patch_knows_this_beam(patch):
    assert patch.fingerprint() in {*patch.fits, *patch.needless_on}
    for file, names in patch.relies_on.items():
        for name in names:
            assert patches._definition((BEAM / file).read_text(), name), name


def test_a_fingerprint_follows_the_code_that_a_patch_relies_on_and_nothing_else(tmp_path):
    (patch,) = (each for each in patches.PATCHES if each.name == "timestamps")
    (tmp_path / "utils").mkdir()
    file = Path(shutil.copy(BEAM / "utils/timestamp.py", tmp_path / "utils"))
    source = file.read_text()

    def fits_with(old, new):
        assert old in source
        file.write_text(source.replace(old, new))
        return patch.fingerprint(tmp_path) in patch.fits

    line = "    self._precision = precision\n"
    assert fits_with(line, f"    # A remark.\n\n{line}")
    assert fits_with("def predecessor(", "def before(")
    assert not fits_with(line, f"{line}    self._zone = None\n")
    assert not fits_with("divmod(total, ", "divmod(total + 1, ")
    assert not fits_with("class Timestamp(", "class Instant(")
    file.unlink()
    assert patch.fingerprint(tmp_path) not in patch.fits


def test_a_job_says_once_which_patch_does_not_fit_and_has_a_switch_for_all(script):
    output, errors = script.run(
        """
        import dataclasses
        from beam_sponge import patches

        first, *rest, last = patches.PATCHES
        patches.PATCHES = [first, *rest, dataclasses.replace(last, fits=(), needless_on=())]

        def report(_):
            from apache_beam.runners.worker import sdk_worker
            print(sdk_worker.SdkWorker.__module__)

        # Workers are forks, and so have these patches. Only a process that has not used gRPC forks.
        if os.fork():
            os.wait()
            options = PipelineOptions([*sys.argv[1:], "--stock_harness"])
        with beam.Pipeline(options=options) as p:
            p | beam.Impulse() | beam.Map(report)
        """,
        "--sponge_slots=2",
    )
    assert output.split() == ["beam_sponge.state", "apache_beam.runners.worker.sdk_worker"]
    assert errors.count(f"without these patches: {patches.PATCHES[-1].name}.") == 1, errors


def test_steps_behind_a_flat_map_run_as_in_beam(script):
    """One result passes all steps before the next is made, and any exception is a failure."""
    output, errors = script.run(
        """
        def resident_mb():
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

        def load(index):
            return bytes([index % 251]) * (2 << 20), resident_mb()

        def report(sizes):
            resident = [mb for _, mb in sizes]
            print(sum(size for size, _ in sizes) >> 20, max(resident) - min(resident))
            return "a1 b2 oops c3"

        with beam.Pipeline(options=options) as p:
            (
                p
                | beam.Create([300])
                | "List" >> beam.FlatMap(lambda count: list(range(count)))
                | "Load" >> beam.Map(load)
                | "Measure" >> beam.MapTuple(lambda chunk, resident: (len(chunk), resident))
                | beam.combiners.ToList()
                | beam.Map(report)
                | "Split" >> beam.FlatMap(lambda line: line.split())
                | "Digit" >> beam.Map(lambda word: next(c for c in word if c.isdigit()))
                | beam.Map(int)
            )
        """,
        "--bundle_retries=0",
        "--sponge_slots=1",
        status=1,
    )
    loaded, grew = map(int, output.split())
    assert loaded == 600 and grew < 100
    assert "StopIteration [while running 'Digit']" in errors


def test_garbage_in_cycles_does_not_pile_up(script):
    output, _ = script.run(
        """
        class Node:
            alive = most = 0

            def __init__(self, _):
                self.me = self
                Node.alive += 1
                Node.most = max(Node.most, Node.alive)

            def __del__(self):
                Node.alive -= 1

        def churn(_):
            for n in range(40_000):
                Node(n)
            print(Node.most)

        with beam.Pipeline(options=options) as p:
            p | beam.Impulse() | beam.Map(churn)
        """,
        "--sponge_slots=1",
    )
    assert int(output) < 5000


def test_a_quick_timestamp_is_the_same_timestamp():
    rng = random.Random(1)
    for _ in range(1000):
        parts = rng.randint(-(2**33), 2**33), rng.randint(-(2**60), 2**60)
        quick = Timestamp.__new__(Timestamp)
        shortcuts._quick_timestamp(quick, *parts)
        assert vars(quick) == vars(Timestamp(*parts))


def test_the_quick_text_coder_is_the_same_coder():
    coder = beam.coders.StrUtf8Coder()
    ours, beams = shortcuts._quick_text_coder(coder), coder.get_impl()
    for text in ("", "tea", "\0\r\n", "\ufeffçà 😀" * 100):
        assert ours.encode_nested(text) == beams.encode_nested(text)
        assert ours.decode_nested(beams.encode_nested(text)) == text
        assert ours.estimate_size(text, True) == beams.estimate_size(text, True)
    with pytest.raises(UnicodeDecodeError):
        ours.decode(b"\xff")


@dataclasses.dataclass
class Visit:
    page: str
    at: datetime.date


def test_values_weigh_what_beam_says():
    shared = bytes(1000)
    looped = [1.5]
    looped.append(looped)
    visits = [Visit("home" * 50, datetime.date(2020, 1, 2)), beam.Row(n=10**30), Timestamp(7)]
    for value in ([], [1, "two"], [shared, shared], looped, [{"a": (1, 2)}], [len, pytest, int]):
        assert shortcuts._weigh(value) == statecache.get_deep_size(value)
    for value in visits:
        theirs = statecache.get_deep_size(value)
        assert shortcuts._weigh(value) == theirs
    assert shortcuts._weigh(*visits, shared) == statecache.get_deep_size(*visits, shared)
