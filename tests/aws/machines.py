"""VMs and images in root file systems of their own. It needs root.

Each begins as a copy of a minimal Debian, in which `stand_ins/amazon_linux` is on the path.
"""

import contextlib
import fnmatch
import json
import os
import re
import shlex
import shutil
import socket
import string
import subprocess
from pathlib import Path

from account import REGION, wait_for

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_STAND_INS = Path(__file__).parent / "stand_ins" / "amazon_linux"


class Machine(contextlib.ExitStack):
    """When it is closed, all of its processes are killed."""

    def __init__(self, base, root):
        super().__init__()
        self.root = root
        subprocess.run(["cp", "--archive", base, root], check=True)
        shutil.copytree(_STAND_INS, root / "usr/local/bin", dirs_exist_ok=True)

    def start(self, command, env, *, mounts="", user=0, folder="/", log=None):
        """`mounts` are shell commands, to which the root is $0."""
        # The shell stays as process 1. One that changed its user would outlive `unshare`.
        enter = f"""
            mount --bind "$0" "$0"; mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"
            {mounts}
            env -i "$@"; exit
        """
        variables = [f"{name}={value}" for name, value in {"PATH": _PATH, **env}.items()]
        inside = [shutil.which("chroot"), f"--userspec={user}:{user}", self.root]
        inside += ["/usr/bin/env", f"--chdir={folder}", *command]
        apart = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-ec", enter]
        output = self.enter_context(log.open("a")) if log else None
        process = subprocess.Popen(
            [*apart, self.root, *variables, *inside], stdout=output, stderr=output
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process


class Vm(Machine):
    """It runs its user data as root, as cloud-init does."""

    def __init__(self, base, root, user_data, env):
        super().__init__(base, root)
        (root / "user-data").write_bytes(user_data)
        (root / "user-data").chmod(0o700)
        self._env = env
        boot = ["sh", "-c", "/user-data; touch /booted; sleep infinity & wait"]
        self.start(boot, env, log=root / "var/log/cloud-init-output.log")
        self.callback(self._print_logs)

    def _print_logs(self):
        for log in (self.root / "var/log").glob("*.log"):
            if log.name.startswith(("cloud-init", "beam-sponge")):
                print(f"== {log}\n{log.read_text()[-6000:]}", flush=True)

    def wait_until_booted(self):
        wait_for((self.root / "booted").exists, "the VM to boot", 600)
        assert not (self.root / "powered-off").exists()

    def run(self, *command):
        """Returns the status and the output."""
        log = self.root / "command.log"
        log.write_text("")
        return self.start(command, self._env, log=log).wait(), log.read_text()


class Image(Machine):
    """The result of a build that `stand_ins/docker` has kept."""

    def __init__(self, base, root, build):
        super().__init__(base, root)
        flags = json.loads((build / "flags.json").read_text())
        assert flags["platform"] == "linux/amd64" and flags["provenance"] == "false"
        self._context = build / "context"
        _keep_admitted(self._context)
        self._given = dict([flags["build-arg"].split("=")])
        self._arguments, self._env, self._user, self._folder = {}, {"PATH": _PATH}, 0, "/"
        for line in flags["file"].replace("\\\n", "").splitlines():
            if line.strip() and not line.startswith("#"):
                self._replay(*line.split(maxsplit=1))

    def _replay(self, instruction, text):
        variables = self._arguments | self._env
        expanded = string.Template(text).safe_substitute(variables)
        match instruction:
            case "ARG":
                name, default = text.split("=")
                self._arguments[name] = self._given.get(name, default)
            case "FROM":
                assert expanded.endswith("amazonlinux:2023")
            case "RUN":
                mounts = ""
                if bind := re.match(r"--mount=type=bind,target=(\S+)", text):
                    text, target = text[bind.end() :], f'"$0{bind[1]}"'
                    context = shlex.quote(str(self._context))
                    mounts = f"mkdir -p {target}; mount --bind -o ro {context} {target}"
                step = self.start(["sh", "-c", text], variables, mounts=mounts, user=self._user)
                assert step.wait() == 0, text
            case "ENV":
                self._env.update(each.split("=", 1) for each in expanded.split())
            case "WORKDIR":
                self._folder = text
            case "USER":
                self._user = int(text)
            case "ENTRYPOINT":
                self._entrypoint = json.loads(text)
            case _:
                raise AssertionError(f"{instruction} is not known here")

    def serve(self, emulator, env):
        """Runs it under Lambda's emulator, with only /tmp to write to. Returns the URL."""
        shutil.copy(emulator, self.root / "emulator")
        port = _free_port()
        flags = [f"--runtime-interface-emulator-address=127.0.0.1:{port}"]
        flags.append(f"--runtime-api-address=127.0.0.1:{_free_port()}")
        env = {**self._env, **env, "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "1769", "AWS_REGION": REGION}
        mounts = 'mount -t tmpfs -o size=2G tmpfs "$0/tmp"; mount -o remount,bind,ro "$0"'
        command = ["/emulator", *flags, *self._entrypoint]
        self.start(command, env, mounts=mounts, user=self._user, folder=self._folder)
        wait_for(lambda: _listens(port), "the emulator")
        return f"http://127.0.0.1:{port}"


def _keep_admitted(context):
    """Applies `.dockerignore`, whose patterns must all be of the top folder."""
    lines = (context / ".dockerignore").read_text().splitlines()
    patterns = [line for line in lines if line and not line.startswith("#")]
    assert not any("/" in pattern for pattern in patterns)
    for path in list(context.iterdir()):
        matching = [each for each in patterns if fnmatch.fnmatch(path.name, each.lstrip("!"))]
        if matching and not matching[-1].startswith("!"):
            shutil.rmtree(path) if path.is_dir() else os.remove(path)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
