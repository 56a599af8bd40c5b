"""WriteFiles on SeaweedFS's S3."""

import json
import os
import urllib.request

import pytest

from kit import buckets
from kit.s3 import SeaweedFs
from kit.services import Service

pytestmark = pytest.mark.chaos


def names(s3):
    """Of all objects, hidden ones too."""
    request = urllib.request.Request(f"{s3.bucket}/data/", headers={"Accept": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return sorted(os.path.basename(it["FullPath"]) for it in json.load(reply)["Entries"])


def test_files_are_written_replaced_and_read(tmp_path):
    with SeaweedFs(tmp_path / "s3") as s3, Service(env=s3.env) as service:
        data = "s3://sponge/data"
        buckets.check_a_batch_replaces_and_a_stream_adds(service, data, lambda: names(s3))
        buckets.check_tables_and_large_files(service, "s3://sponge/tables")
