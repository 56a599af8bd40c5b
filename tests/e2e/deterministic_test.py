"""Deterministic mode."""

import json

import apache_beam as beam
import pytest
from apache_beam.testing.test_stream import TestStream as Script
from apache_beam.transforms import trigger, userstate, window

from beam_sponge import transforms as native
from kit.deterministic import RATE, all_that_minds_order, documents, expected_changes
from kit.jobs import Run
from kit.outputs import Collect, results
from kit.sources import Burst


def test_arrival_slots_bundles_and_strategy_change_nothing(service_with_slots, tmp_path):
    runs, count = [], 240
    for seed, flag in enumerate(["--max_bundle_size=7", "--deterministic_strategy=speculate"]):
        (folder := tmp_path / str(seed)).mkdir()
        service, source = service_with_slots(1 + seed), Burst(folder, count, RATE)
        pipeline = service.pipeline("--streaming", "--deterministic", "--latency_target=0.1", flag)
        all_that_minds_order(documents(pipeline, source, seed))
        run = Run(pipeline, service.endpoint)
        source.begin()
        runs.append(results(run))
        assert run.count("late_elements") == 0
    assert runs[0] == runs[1]
    assert [it for it in runs[0] if it[0].startswith("w")] == sorted(expected_changes(count))
    assert {it[0] for it in runs[0]} > {"spell", "group", "sum"}


def test_a_batch_writes_the_same_files(sponge, tmp_path):
    def run(numbers, *flags):
        with sponge.pipeline("--deterministic", *flags) as p:
            rows = p | beam.Create(numbers) | beam.Map(lambda n: beam.Row(x=float((-1.7) ** n)))
            rows | "Rows" >> native.WriteFiles(tmp_path / "rows", "csv", shards=2)
            rows | native.Aggregate("sum(x)") | native.WriteFiles(tmp_path / "sum", "json")
        return {it.name: (it.read_text(), it.stat().st_ino) for it in tmp_path.iterdir()}

    first = run(range(60))
    assert len(first) == 3 and run(range(60)[::-1], "--max_bundle_size=7") == first


def test_beams_own_client_gets_no_partial_combine(sponge):
    class Listing(beam.combiners.ToListCombineFn):
        def extract_output(self, accumulator):
            assert accumulator == sorted(accumulator)
            return accumulator

    with sponge.stock_pipeline("--environment_type=LOOPBACK", "--deterministic") as p:
        pairs = p | beam.Create([("k", n) for n in (3, 1, 2, 0)], reshuffle=False)
        pairs | beam.CombinePerKey(Listing())


class Append(beam.DoFn):
    SEEN = userstate.BagStateSpec("seen", beam.coders.StrUtf8Coder())

    def process(self, pair, seen=beam.DoFn.StateParam(SEEN)):
        seen.add(pair[1])
        yield "".join(seen.read())


@pytest.mark.parametrize("aside", [False, True])
def test_late_data_is_counted_and_can_be_kept_aside(sponge, tmp_path, aside):
    def letters(**times):
        return [window.TimestampedValue(letter, at) for letter, at in times.items()]

    script = Script().add_elements(letters(c=9, b=2, a=1)).advance_watermark_to(5)
    script.add_elements(letters(z=3)).advance_watermark_to_infinity()
    p = sponge.pipeline("--streaming", "--deterministic", *[f"--late_data_dir={tmp_path}"] * aside)
    pairs = p | script | beam.Map(lambda it: ("k", it)).with_output_types(tuple[str, str])
    pairs | beam.ParDo(Append()) | beam.ParDo(Collect())
    run = Run(p, sponge.endpoint)
    assert results(run) == (["a", "ab", "abc"] if aside else ["a", "ab", "abz", "abzc"])
    assert run.count("late_elements") == 1
    kept = [json.loads(file.read_text()) for file in tmp_path.iterdir()]
    assert [(it["timestamp"], bytes.fromhex(it["value"])[-1:]) for it in kept] == [
        (3000, b"z")
    ] * aside


class Alarm(beam.DoFn):
    RING = userstate.TimerSpec("ring", userstate.TimeDomain.REAL_TIME)

    def process(self, _, ring=beam.DoFn.TimerParam(RING)):
        ring.set(0)

    @userstate.on_timer(RING)
    def on_ring(self):
        yield 1


def test_what_cannot_be_deterministic_is_refused_by_name(sponge, tmp_path):
    p = sponge.pipeline("--streaming", "--deterministic")
    with pytest.raises(RuntimeError, match=r"Lines.*cannot replay"):
        sponge.pipeline("--deterministic") | "Lines" >> native.ReadSocket("127.0.0.1:1")
    numbers = p | Burst(tmp_path, 1, 1).read()
    pairs = numbers | beam.Map(lambda n: (n, n)).with_output_types(tuple[int, int])
    pairs | "Clock" >> beam.ParDo(Alarm())
    early = trigger.AfterWatermark(early=trigger.AfterCount(2))
    mode = trigger.AccumulationMode.DISCARDING
    windows = beam.WindowInto(window.FixedWindows(1), early, mode)
    pairs | windows | "Eager" >> beam.GroupByKey()
    with pytest.raises(
        Exception, match=r'(?s)(?=.*Clock.*timer "ts-ring")(?=.*Eager.*fires early)'
    ):
        p.run()


def test_a_strategy_needs_the_mode(sponge):
    p = sponge.pipeline("--deterministic_strategy=buffer")
    p | beam.Impulse()
    with pytest.raises(Exception, match="needs the option deterministic"):
        p.run()
