"""CPU quotas and accounting for one run, on cgroup v1 or v2."""

import contextlib
import os
import shlex
import signal
import time
import uuid
from pathlib import Path

PERIOD_MICROS = 20_000
VM, FUNCTIONS, RENTED = "vm", "functions", "rented"


class CgroupError(RuntimeError):
    """This process cannot make control groups."""


class Groups:
    """A group for the VM and one for each function or rented VM, under a new group."""

    def __init__(self, folder: Path, parent: Path | None) -> None:
        self._folder = folder
        self._function_quota = folder / "function-quota"
        name = f"sponge-burst-{uuid.uuid4().hex[:8]}"
        cpu, accounts = _parents(parent)
        self._v2 = (cpu / "cgroup.controllers").exists()
        self._cpu, self._accounts = cpu / name, accounts / name
        self._roots = sorted({self._cpu, self._accounts})
        self._quota_file = "cpu.max" if self._v2 else "cpu.cfs_quota_us"
        try:
            for root in self._roots:
                for group_name in (VM, FUNCTIONS, RENTED):
                    (root / group_name).mkdir(parents=True)
            if self._v2:
                for group in (cpu, self._cpu, self._cpu / FUNCTIONS, self._cpu / RENTED):
                    (group / "cgroup.subtree_control").write_text("+cpu")
            else:
                (self._cpu / VM / "cpu.cfs_period_us").write_text(str(PERIOD_MICROS))
        except OSError as error:
            self.close()
            raise CgroupError(
                f"Cannot make a control group with a CPU quota under {cpu}: {error.strerror}. "
                "Run as root, or give --cgroup a group that is delegated to you."
            ) from None

    def vm_wrapper(self, command: list[str]) -> Path:
        """A script that runs the command as the VM."""
        return self._script(VM, self._join(VM), command)

    def function_wrapper(self, command: list[str]) -> Path:
        """A script that runs the command in a new group, limited if the others are."""
        own = f"{FUNCTIONS}/$$"
        group, quota = f"{_quote(self._cpu)}/{own}", _quote(self._function_quota)
        limit = f"[ ! -e {quota} ] || cat {quota} >{group}/{self._quota_file}"
        return self._script("bootstrap", [*self._make(own), limit, *self._join(own)], command)

    def rented_wrapper(self, command: list[str]) -> Path:
        """A script that runs the command in a new group, which `limit_rented` limits."""
        own = f"{RENTED}/$$"
        return self._script("worker", [*self._make(own), *self._join(own)], command)

    def limit_rented(self, cores: float, ready: int) -> None:
        """Sets the quotas of the rented VMs, unless fewer than all so far have become `ready`."""
        files = list((self._cpu / RENTED).glob(f"*/{self._quota_file}"))
        for file in files if ready >= len(files) else ():
            if file.read_text().strip() != self._quota(cores):
                file.write_text(self._quota(cores))

    def limit(self, vm_cores: float | None, function_cores: float | None) -> None:
        """Sets the quotas, for later functions too. None lifts one."""
        (self._cpu / VM / self._quota_file).write_text(self._quota(vm_cores))
        draft = self._folder / "function-quota.draft"
        draft.write_text(self._quota(function_cores))
        draft.rename(self._function_quota)
        for file in (self._cpu / FUNCTIONS).glob(f"*/{self._quota_file}"):
            file.write_text(self._quota(function_cores))

    def cpu_seconds(self, group: str) -> float:
        if self._v2:
            words = (self._accounts / group / "cpu.stat").read_text().split()
            return int(words[words.index("usage_usec") + 1]) / 1e6
        return int((self._accounts / group / "cpuacct.usage").read_text()) / 1e9

    def close(self) -> None:
        """Kills what is left of the run's processes, and removes the groups."""
        deadline = time.monotonic() + 10
        for root in self._roots:
            for path, _, _ in os.walk(root, topdown=False):
                group = Path(path)
                while pids := (group / "cgroup.procs").read_text().split():
                    if time.monotonic() > deadline:
                        break
                    for pid in filter(None, map(int, pids)):  # 0: not in our namespace.
                        with contextlib.suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)
                    time.sleep(0.05)
                group.rmdir()

    def _quota(self, cores: float | None) -> str:
        if self._v2:
            return f"{round(cores * PERIOD_MICROS) if cores else 'max'} {PERIOD_MICROS}"
        return str(round(cores * PERIOD_MICROS) if cores else -1)

    def _make(self, group: str) -> list[str]:
        period = f"echo {PERIOD_MICROS} >{_quote(self._cpu)}/{group}/cpu.cfs_period_us"
        lines = [f"mkdir -p {_quote(root)}/{group}" for root in self._roots]
        return lines if self._v2 else [*lines, period]

    def _join(self, group: str) -> list[str]:
        return [f"echo $$ >{_quote(root)}/{group}/cgroup.procs" for root in self._roots]

    def _script(self, name: str, lines: list[str], command: list[str]) -> Path:
        script = self._folder / name
        script.write_text("\n".join(["#!/bin/sh -e", *lines, f'exec {shlex.join(command)} "$@"\n']))
        script.chmod(0o755)
        return script


def _quote(path: Path) -> str:
    return shlex.quote(str(path))


def _parents(chosen: Path | None) -> tuple[Path, Path]:
    """The groups to work under, for quotas and for accounting."""
    mounts = [line.split() for line in _lines("/proc/mounts")]
    own = {
        controller: path
        for _, controllers, path in (line.split(":", 2) for line in _lines("/proc/self/cgroup"))
        for controller in controllers.split(",")
    }
    v1 = {}
    for _, mount, kind, flags, *_ in mounts:
        for controller in {"cpu", "cpuacct"} & {*flags.split(",")} if kind == "cgroup" else ():
            # A container may see its own group as the root of the mount.
            inner = Path(mount + own[controller])
            v1[controller] = inner if inner.is_dir() else Path(mount)
    if len(v1) == 2:
        together = v1["cpu"] == v1["cpuacct"]
        cpu = chosen or v1["cpu"]
        return cpu, cpu if together else v1["cpuacct"]
    # In v2 a group that holds processes, as ours does, cannot pass on a controller.
    for _, mount, kind, *_ in mounts:
        if kind == "cgroup2":
            return chosen or Path(mount), chosen or Path(mount)
    raise CgroupError("CPU quotas need Linux with the cgroup controller `cpu` mounted.")


def _lines(path: str) -> list[str]:
    return Path(path).read_text().splitlines() if os.path.exists(path) else []
