"""``beam-sponge aws connect`` and ``doctor``, through Session Manager. The VM has no open port."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator

from beam_sponge.aws.programs import AwsError, Failure, need, say
from beam_sponge.aws.stack import Stack

_JOB_PORT, _PAGE_PORT = 8099, 8074
_RETRY_SECONDS = 3
# The plugin does not end when its VM does, so EC2 is asked this often.
_LOOK_SECONDS = 15
# Session Manager does not pass on the status of a command, so that prints it behind this.
_STATUS = "doctor-status="
# Longer than the replacement of a VM takes.
_PATIENCE_SECONDS = 900
# A session that has lasted this long has worked.
_LASTING_SECONDS = 30


def _prepare(stack: Stack) -> None:
    need("session-manager-plugin", "the Session Manager plugin of the AWS CLI")
    stack.need()


def _running_vm(stack: Stack) -> str | None:
    running = [vm for vm in stack.service_vms() if vm.state == "running"]
    return max(running, key=lambda vm: vm.launched).id if running else None


def _session(stack: Stack, vm: str, document: str, **parameters: str) -> list[str]:
    listed = json.dumps({name: [value] for name, value in parameters.items()})
    flags = [f"--target={vm}", f"--document-name={document}", f"--parameters={listed}"]
    return stack.aws.command("ssm", "start-session", *flags)


def doctor(stack: Stack, reach: list[str]) -> None:
    _prepare(stack)
    if not (vm := _running_vm(stack)):
        raise Failure("The service has no running VM. See `beam-sponge aws status`.")
    words = ["sudo", "/usr/local/bin/beam-sponge-doctor", *(f"--reach={it}" for it in reach)]
    remote = shlex.join(["sh", "-c", f"{shlex.join(words)}; echo {_STATUS}$?"])
    command = _session(stack, vm, "AWS-StartInteractiveCommand", command=remote)
    status = None
    # The plugin gives up at the end of its input, so that stays open.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as session:
        assert session.stdout is not None
        for line in session.stdout:
            if line.startswith(_STATUS):
                status = int(line.removeprefix(_STATUS))
            elif line.strip():
                say(line.rstrip())
    if status is None:
        raise Failure("The session has ended before the checks did.")
    sys.exit(status)


def connect(stack: Stack, port: int, page_port: int) -> None:
    """Until it is interrupted. A session ends when it has been idle, and with its VM."""
    _prepare(stack)
    for each, flag in ((port, "--port"), (page_port, "--page-port")):
        try:
            socket.create_server(("127.0.0.1", each)).close()
        except OSError as error:
            raise Failure(f"Cannot use port {each}: {error.strerror}. See {flag}.") from None
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    say(f"Submit with --job_endpoint=localhost:{port}. The page is http://localhost:{page_port}.")
    say("Keep this running. Ctrl-C ends it, and jobs go on.")

    worked_at, said = time.monotonic(), None
    while time.monotonic() - worked_at < _PATIENCE_SECONDS:
        began = time.monotonic()
        cause = _forward(stack, {port: _JOB_PORT, page_port: _PAGE_PORT})
        if time.monotonic() - began > _LASTING_SECONDS:
            worked_at, said = time.monotonic(), None
        if "AccessDenied" in cause:
            raise Failure(cause)
        if cause != said:
            said = cause
            say(f"Connecting again. {cause}")
        time.sleep(_RETRY_SECONDS)
    raise Failure(f"The service has been out of reach for {_PATIENCE_SECONDS // 60} minutes.")


def _forward(stack: Stack, ports: dict[int, int]) -> str:
    """Forwards each local port to one of the VM, and returns why one has stopped."""
    try:
        vm = _running_vm(stack)
    except AwsError as error:
        return str(error)
    if not vm:
        return "The service has no running VM."
    with contextlib.ExitStack() as running:
        sessions = []
        for local, remote in ports.items():
            numbers = {"localPortNumber": str(local), "portNumber": str(remote)}
            command = _session(stack, vm, "AWS-StartPortForwardingSession", **numbers)
            sessions.append(running.enter_context(_in_background(command)))
        looked_at = time.monotonic()
        while True:
            if time.monotonic() - looked_at > _LOOK_SECONDS:
                looked_at = time.monotonic()
                with contextlib.suppress(AwsError):
                    if _running_vm(stack) != vm:
                        return "The service's VM has gone."
            for session in sessions:
                if session.poll() is not None:
                    assert session.stderr is not None
                    _end(session)
                    return session.stderr.read().strip() or "The session has ended."
            time.sleep(0.2)


@contextlib.contextmanager
def _in_background(command: list[str]) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            _end(process)


def _end(process: "subprocess.Popen[str]") -> None:
    """With the plugin, which the CLI runs as its child."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
