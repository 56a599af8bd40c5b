"""Our SDK processes take shortcuts through Beam's harness. Users must see no difference."""

import random

from apache_beam.utils.timestamp import Timestamp

from beam_sponge import shortcuts


def test_steps_behind_a_flat_map_keep_their_results_and_their_metrics(script):
    script.run(
        """
        from apache_beam.metrics import Metrics, monitoring_infos as infos
        from apache_beam.transforms.window import TimestampedValue

        def pair(n):
            Metrics.counter("test", "paired").inc()
            return n % 2, n

        def stamp(n):
            return TimestampedValue(n, 7) if n == 12 else n

        p = beam.Pipeline(options=options)
        sums = (
            p
            | "A" >> beam.Create([0, 1, 4, 6])
            | "Count" >> beam.FlatMap(lambda n: list(range(n)) if n else None)
            | "Positive" >> beam.Filter(lambda n: n > 0)
            | "Pair" >> beam.Map(pair)
            | beam.CombinePerKey(sum)
        )
        assert_that(sums, equal_to([(0, 8), (1, 13)]), label="Sums")
        stamped = (
            p
            | "B" >> beam.Create([1, 2])
            | "Twice" >> beam.FlatMap(lambda n: [n, 12] if n == 1 else iter([n, n]))
            | beam.Map(stamp)
            | "Next" >> beam.Map(lambda n: n + 1)
            | "When" >> beam.Map(lambda n, at=beam.DoFn.TimestampParam: (n, at == 7))
        )
        expected = [(2, False), (13, True), (3, False), (3, False)]
        assert_that(stamped, equal_to(expected), label="Stamped")
        result = p.run()
        result.wait_until_finish()

        wanted = beam.metrics.MetricsFilter().with_name("paired")
        (paired,) = result.metrics().query(wanted)["counters"]
        assert (paired.key.step, paired.committed) == ("Pair", 8)
        counts = [
            infos.extract_counter_value(info)
            for info in result.monitoring_infos()
            if info.urn == infos.ELEMENT_COUNT_URN
        ]
        assert (counts.count(11), counts.count(8)) == (1, 2), counts
        """
    )


def test_an_error_behind_a_flat_map_names_its_own_step(script):
    _, errors = script.run(
        """
        with beam.Pipeline(options=options) as p:
            digits = p | beam.Create(["120"]) | "Digits" >> beam.FlatMap(lambda text: list(text))
            digits | beam.Map(int) | "Invert" >> beam.Map(lambda n: 1 / n) | beam.Map(str)
        """,
        "--bundle_retries=0",
        status=1,
    )
    assert "ZeroDivisionError: division by zero [while running 'Invert']" in errors


def test_a_quick_timestamp_is_the_same_timestamp():
    rng = random.Random(1)
    for _ in range(1000):
        parts = rng.randint(-(2**33), 2**33), rng.randint(-(2**60), 2**60)
        quick = Timestamp.__new__(Timestamp)
        shortcuts._quick_timestamp(quick, *parts)
        assert vars(quick) == vars(Timestamp(*parts))
