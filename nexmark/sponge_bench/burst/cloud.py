"""The local cloud's own API."""

import contextlib
import http.client
import json
from typing import Any


class Cloud:
    def __init__(self, address: str) -> None:
        self._address = address

    def invocations(self) -> list[dict[str, Any]]:
        return list(self._call("GET", "invocations"))

    def vms(self) -> list[dict[str, Any]]:
        return list(self._call("GET", "vms"))

    def kill_a_function(self) -> bool:
        """Tells whether one was busy."""
        return self._call("POST", "strike", {"kind": "kill"})["sandbox"] is not None

    def _call(self, method: str, path: str, body: object = None) -> Any:
        with contextlib.closing(http.client.HTTPConnection(self._address, timeout=30)) as server:
            payload = None if body is None else json.dumps(body)
            server.request(method, f"/sponge/{path}", payload, {"Content-Type": "application/json"})
            response = server.getresponse()
            text = response.read().decode()
        if response.status >= 300:
            raise RuntimeError(f"The stand-in answered {response.status} to {path}: {text}")
        return json.loads(text or "null")
