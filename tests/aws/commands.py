"""`beam-sponge aws` against moto, with empty wheels. Run by `tests/aws/run commands`."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import iam
from account import REGION, USER, Account, wait_for

HERE = Path(__file__).parent
BUCKET = f"sponge-sponge-{iam.ACCOUNT}-{REGION}"


def wheel(folder, name, version, tag="py3-none-any", content="", needs=None):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as archive:
        files = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}",
            "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}",
            "RECORD": content,
        }
        files["METADATA"] += f"\nRequires-Dist: {needs}" if needs else ""
        for file, text in files.items():
            archive.writestr(zipfile.ZipInfo(f"{name}-{version}.dist-info/{file}"), text)


class User(contextlib.ExitStack):
    """With an account, a package index, and Sponge's wheels in ./dist."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.account = self.enter_context(Account())
        self.client = self.account.client
        version = "import importlib.metadata as m; print(m.version('apache-beam'))"
        beam = subprocess.check_output([os.environ["SPONGE_PYTHON"], "-c", version], text=True)
        wheel(self.folder / "index", "apache_beam", beam.strip())
        for name in ("pip", "setuptools", "wheel", "for_arm"):
            wheel(self.folder / "index", name, "1")
        wheel(self.folder / "index", "library", "1", needs="for_arm; platform_machine == 'aarch64'")
        self.build("first")
        self.env = {"PATH": f"{self.folder}:{HERE / 'stand_ins'}:{os.environ['PATH']}"}
        self.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.folder / "index")}
        self.env["IMAGES"] = str(self.folder / "images")

    def build(self, content):
        for machine in ("x86_64", "aarch64"):
            tag = f"py3-none-manylinux_2_28_{machine}"
            wheel(self.folder / "dist", "beam_sponge", "0.1.0", tag, content)

    def sponge(self, *arguments, status=0):
        return self.account.sponge(*arguments, env=self.env, cwd=self.folder, status=status)

    def up(self, *flags, status=0):
        return self.sponge("up", "--yes", *flags, status=status)

    def parameters(self):
        (stack,) = self.client("cloudformation").describe_stacks(StackName="sponge")["Stacks"]
        return {each["ParameterKey"]: each["ParameterValue"] for each in stack["Parameters"]}

    def objects(self):
        found = self.client("s3").list_objects_v2(Bucket=BUCKET)
        return [each["Key"] for each in found.get("Contents", [])]

    def has_nothing(self):
        stacks = self.client("cloudformation").describe_stacks()["Stacks"]
        repositories = self.client("ecr").describe_repositories()["repositories"]
        return not (stacks or repositories or self.client("s3").list_buckets()["Buckets"])


def refusals(user):
    """The plan comes first, and what cannot work is refused before anything is made."""
    user.account.vcpus, user.account.functions_at_once = 5, 10
    plan = user.sponge("up", "--architecture=x86_64", "--nat", status=1)
    assert "about $123 a month" in plan and "NAT $36.50" in plan and "Pass --yes" in plan
    assert "at most 0 workers" in plan and "only 10 functions" in plan
    user.account.vcpus = 1
    assert "may run 1 vCPUs" in user.up(status=1)
    user.account.vcpus = 64
    assert "no instance type 'huge'" in user.up("--worker-type=huge", status=1)
    assert "does not run arm64" in user.up("--architecture=arm64", "--vm-type=m7i.large", status=1)
    (user.folder / "wanted.txt").write_text("absent")
    assert "absent" in user.up("--requirements=wanted.txt", status=1)
    assert "no bucket elsewhere" in user.up("--bucket=elsewhere", status=1)
    assert "no stack 'sponge'" in user.sponge("status", status=1)
    assert user.has_nothing()

    topic = '{"Resources": {"Topic": {"Type": "AWS::SNS::Topic"}}}'
    user.client("cloudformation").create_stack(StackName="other", TemplateBody=topic)
    assert "left alone" in user.sponge("down", "--name=other", "--yes", status=1)


def lifecycle(user):
    """What is not given stays, and a release changes when its content does."""
    (user.folder / "wanted.txt").write_text("\ufefflibrary\r\n")
    user.up("--architecture=arm64", "--spot", "--requirements=wanted.txt")
    first = user.parameters()
    assert (first["VmType"], first["WorkerType"]) == ("m7g.large", "m7g.xlarge")
    assert len({first["Zone"], first["SecondZone"], first["ThirdZone"]}) == 3
    assert user.client("s3").get_bucket_lifecycle_configuration(Bucket=BUCKET)["Rules"]

    wheel(user.folder / "index", "library", "2")
    assert "No parameter changes" in user.up()
    assert user.parameters() == first and len(list(user.folder.glob("images/*"))) == 1

    user.build("second")
    user.up("--worker-type=c7g.2xlarge")
    second = user.parameters()
    assert (second["WorkerSlots"], second["WorkerMarket"]) == ("8", "spot")
    assert second["Release"] != first["Release"] and second["VmImageId"] == first["VmImageId"]
    assert all(key.startswith(second["Release"]) for key in user.objects())
    assert f"{second['Release']}/wheels/library-1-py3-none-any.whl" in user.objects()
    assert f"{second['Release']}/wheels/for_arm-1-py3-none-any.whl" in user.objects()
    assert "would lose its jobs" in user.up("--name=second", f"--bucket={BUCKET}", status=1)
    assert len(user.client("ecr").list_images(repositoryName="sponge-sponge")["imageIds"]) == 1

    for owner in ("sponge", "another"):
        tags = [{"ResourceType": "instance", "Tags": [{"Key": "sponge:cluster", "Value": owner}]}]
        launch = {"ImageId": first["VmImageId"], "MinCount": 1, "MaxCount": 1}
        user.client("ec2").run_instances(TagSpecifications=tags, **launch)
    user.client("ssm").put_parameter(Name="/sponge/sponge/cluster-key", Value="key", Type="String")
    user.client("s3").put_object(Bucket=BUCKET, Key="store/jobs/one", Body=b"state")
    user.client("s3").create_multipart_upload(Bucket=BUCKET, Key="unfinished")
    left = user.sponge("down", "--yes")
    for words in (
        f"checkpoints in s3://{BUCKET}/store",
        f"--region={REGION}",
        "--spot",
        "--requirements",
    ):
        assert words in left
    assert (
        user.objects() == ["store/jobs/one"] and len(user.account.instances("sponge:cluster")) == 1
    )
    assert not user.client("s3").list_multipart_uploads(Bucket=BUCKET).get("Uploads")
    assert not user.client("ssm").get_parameters_by_path(Path="/sponge/sponge")["Parameters"]
    user.client("s3").delete_object(Bucket=BUCKET, Key="store/jobs/one")
    assert "Nothing is left" in user.sponge("down", "--yes")
    assert user.has_nothing()


def connect(user):
    """It opens a session for each port, again if one or the VM ends, and leaves none."""
    user.up()
    sessions = user.folder / "sessions"
    sessions.mkdir()
    (user.folder / "session-manager-plugin").touch(0o755)
    # moto has no Session Manager.
    (user.folder / "aws").write_text(
        "#!/bin/sh\n"
        f'if [ "$2" = start-session ]; then echo "$@" >{sessions}/$$; exec sleep 600; fi\n'
        f'exec {Path(sys.executable).with_name("aws")} "$@"\n'
    )
    (user.folder / "aws").chmod(0o755)

    def opened(count):
        wait_for(lambda: len([*sessions.iterdir()]) == count, "the sessions")
        return [int(path.name) for path in sessions.iterdir()]

    command = [os.environ["SPONGE_BIN"], "aws", "connect", f"--region={REGION}", "--port=18099"]
    with subprocess.Popen(command, env={**os.environ, **user.account.env(USER), **user.env}) as it:
        os.kill(opened(2)[0], signal.SIGKILL)
        opened(4)
        (lost,) = user.account.instances("sponge:service")
        # moto's group starts another.
        user.client("ec2").terminate_instances(InstanceIds=[lost["InstanceId"]])
        ids = opened(6)
        it.terminate()
    assert not [each for each in ids if Path(f"/proc/{each}").exists()]
    (vm,) = user.account.instances("sponge:service")
    text = "".join(path.read_text() for path in sessions.iterdir())
    assert f"--target={vm['InstanceId']}" in text
    assert '{"localPortNumber": ["18099"], "portNumber": ["8099"]}' in text


if __name__ == "__main__":
    with User() as someone:
        {"refusals": refusals, "lifecycle": lifecycle, "connect": connect}[sys.argv[1]](someone)
