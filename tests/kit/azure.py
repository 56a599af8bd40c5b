"""Azurite, Microsoft's emulator of Azure's blob storage, on loopback."""

import base64
import contextlib
import email.utils
import hmac
import os
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path
from xml.etree import ElementTree

from kit.programs import free_port
from kit.waiting import wait_for

_PROGRAM = Path(__file__).parents[2] / ".cache/azurite/node_modules/.bin/azurite-blob"
_ACCOUNT, _KEY = "testing", b"testing"


class Azurite(contextlib.ExitStack):
    """One account with the container `sponge`."""

    root = "az://sponge"

    def __init__(self):
        super().__init__()
        port, key = free_port(), base64.b64encode(_KEY).decode()
        flags = ["--blobHost=127.0.0.1", f"--blobPort={port}", "--inMemoryPersistence"]
        flags += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
        env = {**os.environ, "AZURITE_ACCOUNTS": f"{_ACCOUNT}:{key}"}
        server = subprocess.Popen([_PROGRAM, *flags], env=env, stdout=subprocess.DEVNULL)
        self.callback(self.enter_context(server).kill)
        self._endpoint = f"http://127.0.0.1:{port}/{_ACCOUNT}"
        self.env = {
            "AZURE_STORAGE_ACCOUNT_NAME": _ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": key,
            "AZURE_STORAGE_ENDPOINT": self._endpoint,
            "AZURE_ALLOW_HTTP": "true",
        }
        wait_for(self._creates_container, "Azurite")

    def _creates_container(self):
        with contextlib.suppress(OSError):
            return self._call("PUT", restype="container") is not None

    def _call(self, method, **query):
        headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        # Eleven standard headers, which are all absent, are signed behind the method.
        signed = [method, *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
        signed += [f"/{_ACCOUNT}/{_ACCOUNT}/sponge", *map(":".join, sorted(query.items()))]
        signature = base64.b64encode(hmac.digest(_KEY, "\n".join(signed).encode(), "sha256"))
        headers["Authorization"] = f"SharedKey {_ACCOUNT}:{signature.decode()}"
        url = f"{self._endpoint}/sponge?{urllib.parse.urlencode(query)}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(url, None, headers, method=method)) as reply:
            return reply.read()

    def names(self):
        listing = ElementTree.fromstring(self._call("GET", restype="container", comp="list"))
        return sorted(name.text for name in listing.iterfind("Blobs/Blob/Name"))
