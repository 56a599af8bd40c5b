"""WriteFiles on SeaweedFS's S3."""

import json
import os
import urllib.request

import apache_beam as beam
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import window

from beam_sponge import transforms as native
from kit.file_sinks import as_rows, batch
from kit.rows import expect
from kit.s3 import SeaweedFs
from kit.services import Service

pytestmark = pytest.mark.chaos


def names(s3):
    """Of all objects, hidden ones too."""
    request = urllib.request.Request(f"{s3.bucket}/data/", headers={"Accept": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return sorted(os.path.basename(it["FullPath"]) for it in json.load(reply)["Entries"])


def test_a_batch_replaces_and_a_stream_adds(tmp_path):
    def check(*numbers):
        with service.pipeline() as p:
            rows = p | native.ReadJson("s3://sponge/data/out-*", "n BIGINT")
            expect(rows, [(n,) for n in numbers])

    with SeaweedFs(tmp_path / "s3") as s3, Service(env=s3.env) as service:
        batch(service, "s3://sponge/data/outer", 1, shards=1)
        for count, shards, seconds in [(4, 4, None), (3, 1, 2), (2, 1, None)]:
            batch(service, "s3://sponge/data/out", count, shards, seconds)
            check(*range(count))
        for _ in range(2):
            with service.pipeline("--streaming") as p:
                rows = as_rows(
                    p | test_stream.TestStream().add_elements([window.TimestampedValue(7, 0)])
                )
                rows |= beam.WindowInto(window.FixedWindows(1))
                rows | native.WriteFiles("s3://sponge/data/out", "json")
        check(0, 1, 7, 7)
        assert len(names(s3)) == 4
        batch(service, "s3://sponge/data/out", 0)
        assert names(s3) == ["outer-00000-of-00001.jsonl"]
