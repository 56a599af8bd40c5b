"""From credentials to jobs on a function and a worker, through the loss of the VM, to `down`.

It uses the real wheel, outside the checkout. Run by `tests/aws/run first-day`.
"""

import base64
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from account import Account, wait_for
from machines import Image, Vm

HERE = Path(__file__).parent
ENDPOINT = "127.0.0.1:8099"


class Job(contextlib.ExitStack):
    def __init__(self, python, *flags):
        super().__init__()
        command = [python, HERE / "busy_job.py", f"--job_endpoint={ENDPOINT}", *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = self.enter_context(subprocess.Popen(command, **pipes))
        assert self._process.stdout.readline()

    def count(self, name):
        print(file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline()).get(name) or 0


class FirstDay(contextlib.ExitStack):
    def __init__(self, wheel, cache, emulator):
        super().__init__()
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(dir=cache)))
        # Five root file systems take minutes to remove from a disk.
        subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=10G", "tmpfs", self.scratch], check=True
        )
        self.callback(subprocess.run, ["umount", "--lazy", self.scratch])
        self.wheel, self.cache, self.emulator = wheel, cache, emulator
        self.account = self.enter_context(Account())
        self.python = cache / "user" / "bin" / "python"
        self.vms = 0

    def sponge(self, *arguments):
        env = {"PATH": f"{HERE / 'stand_ins'}:{os.environ['PATH']}", "IMAGES": str(self.scratch)}
        env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.cache / "index")}
        program = self.python.with_name("beam-sponge")
        return self.account.sponge(*arguments, program=program, env=env, cwd=self.scratch)

    def serve_functions(self):
        for function in self.account.client("lambda").list_functions()["Functions"]:
            name = function["FunctionName"]
            (build,) = self.scratch.glob(f"*-{name.rpartition('-')[2]}")
            image = self.enter_context(Image(self.cache / "base", build / "root", build))
            url = image.serve(self.emulator, self.account.env("function"))
            self.account.emulators[name] = url

    def boot(self, role, instance, user_data):
        """Each VM has an address of its own."""
        self.vms += 1
        env = self.account.env(role)
        env |= {"INSTANCE_ID": instance["InstanceId"], "LOCAL_IPV4": f"127.0.0.{self.vms + 1}"}
        root = self.scratch / f"vm-{self.vms}"
        return self.enter_context(Vm(self.cache / "base", root, base64.b64decode(user_data), env))

    def boot_service(self):
        (instance,) = self.account.instances("sponge:service")
        (version,) = self.account.client("ec2").describe_launch_template_versions(
            LaunchTemplateName="sponge-service", Versions=["$Latest"]
        )["LaunchTemplateVersions"]
        vm = self.boot("service", instance, version["LaunchTemplateData"]["UserData"])
        vm.wait_until_booted()
        return vm

    def workers(self):
        return [each["InstanceId"] for each in self.account.instances("sponge:cluster")]

    def boot_worker(self):
        (instance,) = wait_for(lambda: self.account.instances("sponge:cluster"), "a worker")
        found = self.account.client("ec2").describe_instance_attribute(
            InstanceId=instance["InstanceId"], Attribute="userData"
        )
        return instance, self.boot("worker", instance, found["UserData"]["Value"])


def first_day(day):
    account = day.account
    day.sponge("up", f"--wheel={day.wheel}", "--java=17", "--yes")
    day.serve_functions()
    service = day.boot_service()
    assert account.signals == ["SUCCESS"]

    status, report = service.run("beam-sponge-doctor", f"--reach={account.url.rpartition('/')[2]}")
    print(report)
    assert status == 0 and "Rebuild" not in report
    for words in ("fences", "would start a worker", "64 On-Demand vCPUs", "It reaches", "Java 17"):
        assert words in report, words
    assert report.count("over TLS") == 2

    with Job(day.python, "--max_functions=1", "--max_vms=0") as job:
        wait_for(lambda: job.count("function") > 50, "work in the function")

    assert "WorkerType changes" in day.sponge("up", "--worker-type=c7i.2xlarge", "--yes")
    with Job(day.python, "--max_functions=0", "--max_vms=1", "--checkpoint_interval=1") as job:
        instance, worker = day.boot_worker()
        assert instance["InstanceType"] == "c7i.2xlarge"
        key = (service.root / "etc/beam-sponge/key").read_text().strip()
        assert key not in (worker.root / "user-data").read_text()
        wait_for(lambda: job.count("worker") > 50, "work on the worker", 600)
        checkpoints = job.count("checkpoints")
        wait_for(lambda: job.count("checkpoints") > checkpoints + 1, "checkpoints")
        assert instance["InstanceId"] in day.sponge("status")

        service.close()
        worker.close()
        service = day.boot_service()
        assert (service.root / "etc/beam-sponge/key").read_text().strip() == key
        wait_for(lambda: instance["InstanceId"] not in day.workers(), "the old worker to be swept")
        assert wait_for(lambda: job.count("worker"), "the job to resume") > 50
        done = job.count("service")
        wait_for(lambda: job.count("service") > done, "the job to go on")
    service.close()

    assert "jobs and checkpoints in s3://" in day.sponge("down", "--yes")
    assert not account.instances("sponge:cluster") and not account.instances("sponge:service")
    print(*sorted(account.allowed), sep="\n")
    assert not account.refused, account.refused
    assert {("service", "ec2:TerminateInstances"), ("worker", "s3:PutObject")} <= account.allowed


if __name__ == "__main__":
    with FirstDay(*(Path(each).resolve() for each in sys.argv[1:])) as day:
        first_day(day)
