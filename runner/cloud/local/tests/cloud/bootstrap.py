#!/usr/bin/env python3
"""A custom runtime that does what the fields of its payload say."""

import errno
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

api = http.client.HTTPConnection(os.environ["AWS_LAMBDA_RUNTIME_API"])
folder = os.environ["TMPDIR"]
links = []


def error_of(action: Callable[[], object]) -> str | None:
    try:
        action()
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def handle(order: dict) -> dict:
    answer = {"pid": os.getpid(), "folder": folder, "files": os.listdir(folder), "order": order}
    answer["environment"] = sorted(name for name in os.environ if name.startswith("AWS_"))
    if "family" in order:
        # A child and a grandchild, in a group or a session of their own.
        leave = os.setsid if order["family"] == "session" else os.setpgrp
        child = subprocess.Popen(
            ["sh", "-c", "sleep 600 & echo $!; wait"], stdout=subprocess.PIPE, preexec_fn=leave
        )
        answer["family"] = [os.getpid(), child.pid, int(child.stdout.readline())]
    if "touch" in order:
        open(os.path.join(folder, order["touch"]), "w").close()
    if "write" in order:
        answer["error"] = error_of(lambda: Path(order["write"]).write_bytes(bytes(order["bytes"])))
    if "connect" in order:
        address = ("127.0.0.1", order["connect"])
        answer["error"] = error_of(lambda: socket.create_connection(address).close())
    if "allocate" in order:
        links.append(b"x" * order["allocate"])
    if "echo" in order:
        host, port = order["address"].split(":")
        link = socket.create_connection((host, int(port)))
        links.append(link)
        link.sendall(link.makefile("rb").read(order["echo"]))
    while "until" in order and not os.path.exists(order["until"]):
        time.sleep(0.01)
    if "exit" in order:
        sys.exit(order["exit"])
    if "padding" in order:
        answer["padding"] = "x" * order["padding"]
    return answer


while True:
    api.request("GET", "/2018-06-01/runtime/invocation/next")
    event = api.getresponse()
    order = json.load(event)
    if "fail" in order:
        kind, answer = "error", {"errorType": "Asked", "errorMessage": order["fail"]}
    else:
        kind, answer = (
            "response",
            handle(order) | {"deadline": int(event.headers["Lambda-Runtime-Deadline-Ms"])},
        )
    request = event.headers["Lambda-Runtime-Aws-Request-Id"]
    api.request(
        "POST", f"/2018-06-01/runtime/invocation/{request}/{kind}", json.dumps(answer).encode()
    )
    api.getresponse().read()
    if "linger" in order:
        time.sleep(600)
