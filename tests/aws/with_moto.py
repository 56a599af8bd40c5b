"""Checks the template and the clients of Lambda and EC2 against moto. Run by `tests/aws/run`."""

import base64
import io
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import iam
from account import REGION, USER, Account, wait_for

IMAGE = f"{iam.ACCOUNT}.dkr.ecr.{REGION}.amazonaws.com/sponge:python"
BUSY_JOB = """
import sys, time
import apache_beam as beam
from apache_beam.transforms.periodicsequence import PeriodicImpulse

flags = ["--runner=beam_sponge.SpongeRunner", "--streaming", "--max_vms=1", *sys.argv[1:]]
pipeline = beam.Pipeline(argv=flags)
pipeline | PeriodicImpulse(fire_interval=0.01) | beam.Map(lambda _: time.sleep(0.03))
pipeline.run()
"""


def stack(account, template):
    """The template deploys alone, and its functions, ports and roles are what the manual says."""
    client, ec2 = account.client, account.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24")["Subnet"]["SubnetId"]
    theirs = ec2.create_security_group(GroupName="db", Description="db", VpcId=vpc)["GroupId"]
    parameters = {
        "BucketName": "bucket",
        "Release": "release",
        "VpcId": vpc,
        "VmSubnetIds": subnet,
        "FunctionSubnetIds": subnet,
        "PipelineSecurityGroupIds": theirs,
        "PythonImageUri": IMAGE,
        "VmImageId": ec2.describe_images()["Images"][0]["ImageId"],
    }
    client("cloudformation").create_stack(
        StackName="demo",
        TemplateBody=Path(template).read_text(),
        Parameters=[{"ParameterKey": k, "ParameterValue": v} for k, v in parameters.items()],
        Capabilities=["CAPABILITY_IAM"],
    )
    functions = client("lambda").list_functions()["Functions"]
    assert [(f["FunctionName"], f["Timeout"]) for f in functions] == [("demo-python", 900)]
    assert theirs in functions[0]["VpcConfig"]["SecurityGroupIds"]
    for name in ("demo-service", "demo-worker"):
        versions = ec2.describe_launch_template_versions(LaunchTemplateName=name)
        assert (
            theirs
            in versions["LaunchTemplateVersions"][0]["LaunchTemplateData"]["SecurityGroupIds"]
        )

    # A group goes by the first words of its description.
    groups = ec2.describe_security_groups(Filters=[{"Name": "vpc-id", "Values": [vpc]}])
    groups = groups["SecurityGroups"]
    names = {group["GroupId"]: group["Description"].split(",")[0] for group in groups}
    may_dial = {
        (names[source["GroupId"]], names[group["GroupId"]], rule["FromPort"], rule["ToPort"])
        for group in groups
        if "Sponge" in group["Description"]
        for rule in group["IpPermissions"]
        for source in rule["UserIdGroupPairs"]
    }
    vm, workers, sandboxes = "The Sponge VM", "Sponge workers", "Sponge functions"
    assert may_dial == {
        (sandboxes, vm, 8096, 8096),
        (sandboxes, vm, 8098, 8098),
        (workers, vm, 8097, 8097),
        *((source, workers, 32768, 60999) for source in (vm, workers, sandboxes)),
    }

    def may(role, action, resource, context=None):
        return iam.allows(account.statements(role), iam.Need(action, resource, context or {}))

    bucket, instance = "arn:aws:s3:::bucket", f"arn:aws:ec2:{REGION}:{iam.ACCOUNT}:instance/i-1"
    assert may(
        "service", "ec2:TerminateInstances", instance, {"aws:ResourceTag/sponge:cluster": "demo"}
    )
    assert not may(
        "service", "ec2:TerminateInstances", instance, {"aws:ResourceTag/sponge:cluster": "other"}
    )
    assert not may("service", "ec2:RunInstances", instance)
    assert not may("service", "s3:PutObject", f"{bucket}/release/vm-setup.sh")
    assert may("worker", "s3:ListBucket", bucket, {"s3:prefix": "store/jobs/1/manifests/"})
    assert not may("worker", "s3:ListBucket", bucket, {"s3:prefix": "store/"})
    assert not may("worker", "s3:GetObject", f"{bucket}/store/jobs/1/job")
    assert not may("function", "s3:GetObject", f"{bucket}/store/jobs/1/state/1")


def doctor(account, template):
    """moto understands each of the client's requests, and the client each of its answers."""
    client, url = account.client, account.url
    trust = json.dumps({"Version": "2012-10-17", "Statement": []})
    role = client("iam").create_role(RoleName="function", AssumeRolePolicyDocument=trust)
    with zipfile.ZipFile(code := io.BytesIO(), "w") as archive:
        archive.writestr("bootstrap", "")
    client("lambda").create_function(
        FunctionName="small",
        Runtime="provided.al2023",
        Handler="bootstrap",
        Role=role["Role"]["Arn"],
        Code={"ZipFile": code.getvalue()},
        MemorySize=256,
        Timeout=5,
    )

    def check(name, *flags):
        flags += (f"--lambda-function={name}", f"--lambda-endpoint={url}")
        command = [os.environ["SPONGE_BIN"], "doctor", *flags, "--function-listen=127.0.0.1:0"]
        done = subprocess.run(command, capture_output=True, text=True)
        print(done.stdout, done.stderr)
        assert done.returncode == 1
        return done.stdout

    found = check("small")
    assert "exists and is active" in found and "256 MB of memory" in found
    assert "time-out is 5 s, too short" in found and "no VPC" in found
    # With no Docker, moto answers an invocation with its payload.
    assert "does not answer as a Sponge function does" in found
    assert "missing field `sponge`" in found
    assert 'no function "absent"' in check("absent")

    ec2 = client("ec2")
    data = {"ImageId": ec2.describe_images()["Images"][0]["ImageId"], "InstanceType": "r5.xlarge"}
    ec2.create_launch_template(LaunchTemplateName="worker", LaunchTemplateData=data)
    client("s3").create_bucket(
        Bucket="there", CreateBucketConfiguration={"LocationConstraint": REGION}
    )
    account.vcpus = 3
    flags = ["--worker-listen=127.0.0.1:0", "--cluster-key=absent", "--ec2-template=worker"]
    found = check("small", "--store=s3://there/store", *flags)
    assert "fences, reads" in found and "would start a worker" in found
    assert "3 On-Demand vCPUs: 0 workers" in found
    assert not ec2.describe_instances()["Reservations"]
    assert not client("s3").list_objects_v2(Bucket="there")["KeyCount"]
    assert "error   The store cannot write s3://absent" in check("small", "--store=s3://absent")


def vms(account, template):
    """A busy job starts a VM. After a crash, the next service ends that one and no other."""
    ec2, url = account.client("ec2"), account.url
    data = {"ImageId": ec2.describe_images()["Images"][0]["ImageId"], "InstanceType": "r5.large"}
    ec2.create_launch_template(LaunchTemplateName="worker", LaunchTemplateData=data)
    data["InstanceType"] = "r5.xlarge"
    ec2.create_launch_template_version(LaunchTemplateName="worker", LaunchTemplateData=data)
    tags = [{"ResourceType": "instance", "Tags": [{"Key": "sponge:cluster", "Value": "another"}]}]
    ec2.run_instances(MinCount=1, MaxCount=1, TagSpecifications=tags, **data)

    def instances():
        return [each["Instances"][0] for each in ec2.describe_instances()["Reservations"]]

    with tempfile.TemporaryDirectory() as folder:
        serve = [os.environ["SPONGE_BIN"], "serve", "--listen=127.0.0.1:0", "--slots=1"]
        serve += ["--worker-listen=127.0.0.1:0", f"--cluster-key={folder}/key"]
        serve += ["--worker-address=127.0.0.1:1", "--ec2-template=worker", f"--ec2-endpoint={url}"]
        serve.append("--exit-with-stdin")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(serve, **pipes) as service:
            endpoint = service.stdout.readline().split()[-1]
            job = [os.environ["SPONGE_PYTHON"], "-c", BUSY_JOB, f"--job_endpoint={endpoint}"]
            subprocess.run(job, check=True)
            (ours,) = wait_for(lambda: instances()[1:], "a VM")
            service.kill()
        script = ec2.describe_instance_attribute(
            InstanceId=ours["InstanceId"], Attribute="userData"
        )
        assert b"worker --coordinator='127.0.0.1:1'" in base64.b64decode(
            script["UserData"]["Value"]
        )
        assert ours["InstanceType"] == "r5.xlarge" and ours["ClientToken"].startswith("sponge-")
        with subprocess.Popen(serve, **pipes):
            wait_for(lambda: instances()[1]["State"]["Name"] == "terminated", "the sweep")
    assert instances()[0]["State"]["Name"] == "running"


if __name__ == "__main__":
    with Account() as moto:
        os.environ.update(moto.env(USER), AWS_REGION=REGION)
        {"stack": stack, "doctor": doctor, "vms": vms}[sys.argv[1]](moto, sys.argv[2])
