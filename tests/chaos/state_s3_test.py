"""Workers keep their state files in SeaweedFS's S3: by themselves, or through the service."""

import signal

import pytest

from kit.cluster import RELAYED, Cluster, settle
from kit.jobs import checkpoint
from kit.kept_state import finish, kept
from kit.s3 import SeaweedFs

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(300)]


def test_a_worker_without_credentials_takes_over_from_one_that_has_them(tmp_path, capfd):
    with (
        SeaweedFs(tmp_path / "weed") as s3,
        Cluster(tmp_path / "data", "--store=s3://sponge/prefix", env=s3.env) as cluster,
    ):
        first = cluster.add(env=s3.env)
        run, source = kept(cluster, tmp_path)
        settle(run, 1)
        assert RELAYED not in capfd.readouterr().err
        cluster.add()
        settle(run, 2)
        cluster.remove(first, signal.SIGKILL)
        checkpoint(run, "rollbacks", 1)
        finish(run, source)
        assert RELAYED in capfd.readouterr().err
