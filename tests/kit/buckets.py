"""What files must do in any bucket. Each check is given a service, and the `root` of a folder."""

import apache_beam as beam
from apache_beam.testing import test_stream
from apache_beam.transforms import window

from beam_sponge import transforms as native
from kit.file_sinks import SHOPS, as_rows, batch, shops
from kit.rows import expect


def check_a_batch_replaces_and_a_stream_adds(service, root, names):
    def check(*numbers):
        with service.pipeline() as p:
            expect(p | native.ReadJson(f"{root}/out-*", "n BIGINT"), [(n,) for n in numbers])

    batch(service, f"{root}/outer", 1, shards=1)
    for count, shards, seconds in [(4, 4, None), (3, 1, 2), (2, 1, None)]:
        batch(service, f"{root}/out", count, shards, seconds)
        check(*range(count))
    for _ in range(2):
        with service.pipeline("--streaming") as p:
            events = test_stream.TestStream().add_elements([window.TimestampedValue(7, 0)])
            rows = as_rows(p | events) | beam.WindowInto(window.FixedWindows(1))
            rows | native.WriteFiles(f"{root}/out", "json")
    check(0, 1, 7, 7)
    assert len(names()) == 4
    batch(service, f"{root}/out", 0)
    assert names() == ["outer-00000-of-00001.jsonl"]


def check_tables_and_large_files(service, root):
    readers = {
        "parquet": native.ReadParquet,
        "csv": lambda path: native.ReadCsv(path, "n BIGINT, shop VARCHAR"),
    }
    for rows in (SHOPS, SHOPS[:3]):
        with service.pipeline() as p:
            source = shops(p, rows)
            for form in readers:
                source | form >> native.WriteFiles(f"{root}/{form}", form, partition_by="shop")
            padded = source | native.Functor(["n", "repeat('x', 2000000) AS x"], filter="n < 3")
            padded | "Large" >> native.WriteFiles(f"{root}/large", "json")
        with service.pipeline() as p:
            for form, read in readers.items():
                expect(p | form >> read(f"{root}/{form}"), rows, f"Check {form}")
            large = p | "Large" >> native.ReadJson(f"{root}/large*", "n BIGINT, x VARCHAR")
            expect(
                large | native.Functor(["n", "length(x) AS x"]), [(n, 2000000) for n in range(3)]
            )
