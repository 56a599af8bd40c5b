"""Runs `beam-sponge` and other programs, and finds ports for them."""

import contextlib
import os
import socket
import subprocess
import textwrap

from beam_sponge.program import find_program
from kit.waiting import PATIENCE


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def executable(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip())
    path.chmod(0o755)
    return path


def process_flags(command):
    return ["--environment_type=PROCESS", f"--environment_options=process_command={command}"]


@contextlib.contextmanager
def server(*arguments, env=None):
    command = [find_program(), *arguments, "--listen=127.0.0.1:0", "--exit-with-stdin"]
    env = {**os.environ, "SPONGE_PYTHON_MAIN": "beam_sponge.worker", **(env or {})}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
    ) as process:
        yield process.stdout.readline().removeprefix("Listening on ").strip()
        process.stdin.close()
        process.wait()


def program(*arguments):
    """Its output is decoded by hand, which keeps a carriage return."""
    done = subprocess.run([find_program(), *arguments], capture_output=True, timeout=PATIENCE)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done
