"""Files in `gs://`, on a mock, and in `az://`, on Azurite."""

import pytest

from beam_sponge import transforms as native
from kit import buckets
from kit.azure import Azurite
from kit.gcs import CloudStorage
from kit.services import Service

pytestmark = [pytest.mark.conformance, pytest.mark.timeout(240)]


@pytest.mark.parametrize("server", [CloudStorage, Azurite])
def test_files_are_written_replaced_and_read(server):
    with server() as bucket, Service(env=bucket.env) as service:

        def names():
            return [name.removeprefix("data/") for name in bucket.names()]

        buckets.check_a_batch_replaces_and_a_stream_adds(service, f"{bucket.root}/data", names)
        buckets.check_tables_and_large_files(service, f"{bucket.root}/tables")
        assert not [name for name in bucket.names() if "/." in name or "/" not in name]
        for path, words in [
            (f"{bucket.root}/nothing", "no file matches"),
            (f"{bucket.root}r/data", "(NoSuchBucket|ContainerNotFound)"),
            ("ftp://sponge/data", "gs://BUCKET/KEY or az://CONTAINER/KEY, not ftp://"),
        ]:
            with pytest.raises(Exception, match=words):
                service.pipeline() | native.ReadParquet(path)
