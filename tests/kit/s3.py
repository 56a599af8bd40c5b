"""An S3 server on loopback."""

import contextlib
import os
import subprocess
import urllib.request

from kit.programs import free_port
from kit.waiting import wait_for


class SeaweedFs(contextlib.ExitStack):
    """One server with the bucket `sponge`."""

    def __init__(self, folder):
        super().__init__()
        folder.mkdir()
        ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
        flags = [f"-{name}.port={port}" for name, port in ports.items()]
        flags += [f"-{name}.port.grpc={free_port()}" for name in ports]
        flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0", f"-dir={folder}"]
        flags += ["-master.volumeSizeLimitMB=64", "-master.telemetry=false"]
        log = self.enter_context((folder / "log").open("w"))
        command = [os.environ["SPONGE_WEED"], "server", "-s3", *flags]
        keys = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing"}
        weed = subprocess.Popen(command, cwd=folder, stderr=log, env={**os.environ, **keys})
        self.process = self.enter_context(weed)
        self.callback(self.process.kill)
        url = f"http://127.0.0.1:{ports['s3']}"
        self.env = {**keys, "AWS_ENDPOINT_URL_S3": url, "AWS_ALLOW_HTTP": "true"}
        # A folder of the filer is a bucket.
        self.bucket = f"http://127.0.0.1:{ports['filer']}/buckets/sponge"
        wait_for(lambda: self._answers("PUT", f"{self.bucket}/ready", b"yes"), "the bucket")
        wait_for(lambda: self._answers("GET", f"{url}/status"), "the S3 endpoint")

    @staticmethod
    def _answers(method, url, body=None):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(url, body, {"Content-Type": "text/plain"}, method=method)
        with contextlib.suppress(OSError):
            return direct.open(request, timeout=10).status
