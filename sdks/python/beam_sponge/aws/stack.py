"""A CloudFormation stack of the template, and its VMs."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from beam_sponge.aws.programs import Aws, AwsError, Failure, say

# In a checkout it has a link to each file of deploy/, since a wheel leaves out a linked folder.
DEPLOY = Path(__file__).parent / "deploy"
_POLL_SECONDS = 5
_ALIVE = ["pending", "running", "stopping", "stopped"]


@dataclass(frozen=True)
class Description:
    id: str
    state: str
    parameters: dict[str, str]

    @property
    def is_busy(self) -> bool:
        return self.state.endswith("_IN_PROGRESS")

    @property
    def has_never_worked(self) -> bool:
        """Such a stack can only be deleted."""
        return self.state in ("CREATE_FAILED", "ROLLBACK_COMPLETE", "ROLLBACK_FAILED")


@dataclass(frozen=True)
class Vm:
    id: str
    state: str
    type: str
    zone: str
    launched: str


class Stack:
    def __init__(self, aws: Aws, name: str) -> None:
        self.aws = aws
        self.name = name
        self.key_parameter = f"/sponge/{name}/cluster-key"
        self.log_group = f"/sponge/{name}"

    def describe(self) -> Description | None:
        """None if there is no such stack."""
        try:
            (found,) = self.aws.call("cloudformation", "describe-stacks", StackName=self.name)[
                "Stacks"
            ]
        except AwsError as error:
            if "does not exist" in str(error):
                return None
            raise
        given = found.get("Parameters", [])
        parameters = {each["ParameterKey"]: each.get("ParameterValue", "") for each in given}
        if not {"BucketName", "Release", "WorkerSlots"} <= parameters.keys():
            raise Failure(
                f"The stack {self.name!r} in {self.aws.region} is not of this template, and is "
                "left alone. Choose another --name."
            )
        return Description(found["StackId"], found["StackStatus"], parameters)

    def need(self) -> Description:
        if described := self.describe():
            return described
        raise Failure(
            f"There is no stack {self.name!r} in {self.aws.region}. `beam-sponge aws up` makes one."
        )

    def settled(self, meanwhile: Callable[[], None] = lambda: None) -> Description | None:
        """Waits until CloudFormation is doing nothing to it."""
        said = None
        while (described := self.describe()) and described.is_busy:
            if described.state != said:
                said = described.state
                say(f"Waiting for CloudFormation: {said}")
            meanwhile()
            time.sleep(_POLL_SECONDS)
        return described

    def deploy(self, parameters: Mapping[str, str], *, exists: bool) -> None:
        """Creates or updates it, and waits for that. An empty parameter gets its default."""
        given = {name: value for name, value in parameters.items() if value}
        request: dict[str, Any] = {
            "StackName": self.name,
            "TemplateBody": (DEPLOY / "stack.yaml").read_text(),
            "Parameters": [{"ParameterKey": k, "ParameterValue": v} for k, v in given.items()],
            "Capabilities": ["CAPABILITY_IAM"],
        }
        try:
            self.aws.call("cloudformation", "update-stack" if exists else "create-stack", **request)
        except AwsError as error:
            if "No updates are to be performed" in str(error):
                return
            raise
        described = self.settled()
        if not described or described.state not in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
            raise self._failure(described)

    def delete(self) -> None:
        """Workers are not the stack's, and would keep its security groups from going."""
        self.aws.call("cloudformation", "delete-stack", StackName=self.name)
        if left := self.settled(meanwhile=self.end_workers):
            raise self._failure(left)

    def _failure(self, described: Description | None) -> Failure:
        if not described:
            return Failure("Someone has deleted the stack meanwhile.")
        answer = self.aws.call("cloudformation", "describe-stack-events", StackName=described.id)
        causes: list[str] = []
        # The newest comes first.
        for event in answer["StackEvents"]:
            reason = event.get("ResourceStatusReason", "")
            if reason == "User Initiated":
                break
            if event["ResourceStatus"].endswith("_FAILED") and "cancelled" not in reason:
                causes.insert(0, f"\n  {event['LogicalResourceId']}: {reason}")
        return Failure(f"The stack is in the state {described.state}.{''.join(causes)}")

    def service_vms(self) -> list[Vm]:
        return self._vms("sponge:service")

    def workers(self) -> list[Vm]:
        return self._vms("sponge:cluster")

    def end_workers(self) -> None:
        if ids := [worker.id for worker in self.workers()]:
            self.aws.call("ec2", "terminate-instances", InstanceIds=ids)

    def _vms(self, tag: str) -> list[Vm]:
        filters = [
            {"Name": f"tag:{tag}", "Values": [self.name]},
            {"Name": "instance-state-name", "Values": _ALIVE},
        ]
        found = self.aws.call("ec2", "describe-instances", Filters=filters)["Reservations"]
        return [
            Vm(
                id=instance["InstanceId"],
                state=instance["State"]["Name"],
                type=instance["InstanceType"],
                zone=instance["Placement"]["AvailabilityZone"],
                launched=str(instance["LaunchTime"]),
            )
            for reservation in found
            for instance in reservation["Instances"]
        ]
