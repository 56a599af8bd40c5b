"""Checks the template and the clients of Lambda and EC2 against moto. Run by `tests/aws/run`."""

import ast
import base64
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
import zipfile
from pathlib import Path

import boto3
from moto.server import ThreadedMotoServer

IMAGE = "123456789012.dkr.ecr.us-east-1.amazonaws.com/sponge:python"
BUSY_JOB = """
import sys, time
import apache_beam as beam
from apache_beam.transforms.periodicsequence import PeriodicImpulse

flags = ["--runner=beam_sponge.SpongeRunner", "--streaming", "--max_vms=1", *sys.argv[1:]]
pipeline = beam.Pipeline(argv=flags)
pipeline | PeriodicImpulse(fire_interval=0.01) | beam.Map(lambda _: time.sleep(0.03))
pipeline.run()
"""


def stack(client, url, template):
    """The template deploys, and its functions, ports and roles are what the manual says."""
    ec2 = client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24")["Subnet"]["SubnetId"]
    parameters = {
        "VpcId": vpc,
        "VmSubnetId": subnet,
        "FunctionSubnetIds": subnet,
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
        (sandboxes, vm, 8098, 8098),
        (workers, vm, 8097, 8097),
        *((source, workers, 32768, 60999) for source in (vm, workers, sandboxes)),
    }

    iam, actions = client("iam"), set()
    for role in (role["RoleName"] for role in iam.list_roles()["Roles"]):
        for name in iam.list_role_policies(RoleName=role)["PolicyNames"]:
            policy = iam.get_role_policy(RoleName=role, PolicyName=name)["PolicyDocument"]
            # moto keeps a template's policies as the text of a Python dictionary.
            policy = ast.literal_eval(policy) if isinstance(policy, str) else policy
            for action in (statement["Action"] for statement in policy["Statement"]):
                actions.update([action] if isinstance(action, str) else action)
    assert {"lambda:InvokeFunction", "ec2:RunInstances", "s3:PutObject"} <= actions
    assert not [action for action in actions if "*" in action]


def doctor(client, url, template):
    """moto understands each of the client's requests, and the client each of its answers."""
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

    def check(name):
        flags = [f"--lambda-function={name}", f"--lambda-endpoint={url}"]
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


def wait_for(condition):
    while not (value := condition()):
        time.sleep(0.2)
    return value


def vms(client, url, template):
    """A busy job starts a VM. After a crash, the next service ends that one and no other."""
    ec2 = client("ec2")
    data = {"ImageId": ec2.describe_images()["Images"][0]["ImageId"], "InstanceType": "r5.xlarge"}
    ec2.create_launch_template(LaunchTemplateName="worker", LaunchTemplateData=data)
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
            (ours,) = wait_for(lambda: instances()[1:])
            service.kill()
        script = ec2.describe_instance_attribute(
            InstanceId=ours["InstanceId"], Attribute="userData"
        )
        assert b"worker --coordinator='127.0.0.1:1'" in base64.b64decode(
            script["UserData"]["Value"]
        )
        assert ours["InstanceType"] == "r5.xlarge" and ours["ClientToken"].startswith("sponge-")
        with subprocess.Popen(serve, **pipes):
            wait_for(lambda: instances()[1]["State"]["Name"] == "terminated")
    assert instances()[0]["State"]["Name"] == "running"


def main():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    config = json.dumps({"lambda": {"use_docker": False}}).encode()
    headers = {"Content-Type": "application/json"}
    urllib.request.urlopen(urllib.request.Request(f"{url}/moto-api/config", config, headers))

    def client(service):
        keys = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
        return boto3.client(service, "us-east-1", endpoint_url=url, **keys)

    {"stack": stack, "doctor": doctor, "vms": vms}[sys.argv[1]](client, url, sys.argv[2])


if __name__ == "__main__":
    main()
