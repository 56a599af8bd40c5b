"""Turns the flags of ``up``, and what the stack has now, into its parameters and its cost."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass

from beam_sponge.aws import account
from beam_sponge.aws.account import InstanceType
from beam_sponge.aws.programs import Aws, Failure
from beam_sponge.aws.release import own_architecture

_FAMILIES = {"x86_64": "m7i", "arm64": "m7g"}
_ZONES = ("Zone", "SecondZone", "ThirdZone")
# The parameters whose value is that of a flag.
_TEXT_FLAGS = {
    "VmType": "vm_type",
    "WorkerType": "worker_type",
    "PipelinePolicyArn": "pipeline_policy",
    "PipelineSecurityGroupIds": "pipeline_security_groups",
    "VmSubnetIds": "subnets",
    "FunctionSubnetIds": "function_subnets",
}
# The parameters that no flag sets, and that nothing else depends on.
_FREE_PARAMETERS = ("MemoryMb", "StorageMb", "VmImageId", "WorkerImageId", "WorkerPrice")
_HOURS_IN_MONTH = 730
# Dollars a month, at list prices in us-east-1.
_DISK = 30 * 0.08
_PUBLIC_ADDRESS = 0.005 * _HOURS_IN_MONTH
_NAT = 0.045 * _HOURS_IN_MONTH + _PUBLIC_ADDRESS
_RELEASE_AND_IMAGES = 0.10


@dataclass(frozen=True)
class Plan:
    """`parameters` lack those of a new release."""

    parameters: dict[str, str]
    vm: InstanceType
    worker: InstanceType
    warnings: list[str]

    def idle_costs(self) -> dict[str, float]:
        """Dollars a month."""
        costs = {"the VM": self.vm.dollars_per_hour * _HOURS_IN_MONTH, "its disk": _DISK}
        if not self.parameters.get("VpcId"):
            costs["its address"] = _PUBLIC_ADDRESS
        if self.parameters.get("Nat") == "true":
            costs["NAT"] = _NAT
        return costs | {"the release and its images": _RELEASE_AND_IMAGES}


def architecture_of(args: argparse.Namespace, now: Mapping[str, str]) -> str:
    return str(args.architecture or now.get("Architecture") or own_architecture())


def make(aws: Aws, args: argparse.Namespace, now: Mapping[str, str]) -> Plan:
    """`now` has the stack's parameters, or none if there is no stack yet."""
    architecture = architecture_of(args, now)
    parameters = dict(now)
    if architecture != now.get("Architecture"):
        parameters.update(Architecture=architecture, VmImageId="", WorkerImageId="")
        parameters.update(VmType="", WorkerType="")
    parameters |= _given(args)
    if args.upgrade or not parameters["VmImageId"]:
        parameters["VmImageId"] = account.newest_image(aws, architecture)

    family = _FAMILIES[architecture]
    vm = account.instance_type(aws, parameters["VmType"] or f"{family}.large", architecture)
    worker_type = parameters["WorkerType"] or f"{family}.xlarge"
    worker = account.instance_type(aws, worker_type, architecture)
    parameters.update(VmType=vm.name, WorkerType=worker.name, WorkerSlots=str(worker.vcpus))
    if worker.name != now.get("WorkerType"):
        parameters["WorkerPrice"] = str(worker.dollars_per_hour)
    parameters |= _network(aws, parameters, vm, worker)
    if now and parameters.get("VpcId", "") != now.get("VpcId", ""):
        raise Failure("A stack cannot move to another VPC. Run `down` first; checkpoints stay.")
    for name, value in args.parameter:
        if name not in _FREE_PARAMETERS:
            raise Failure(f"--parameter takes {', '.join(_FREE_PARAMETERS)}, and not {name}.")
        parameters[name] = value

    warnings = [each.doubt for each in (vm, worker) if each.doubt]
    warnings += account.check_quotas(aws, vm, worker, spot=parameters.get("WorkerMarket") == "spot")
    return Plan(parameters, vm, worker, warnings)


def flags_for(parameters: Mapping[str, str]) -> list[str]:
    """Those of ``up`` that would make a stack with these parameters again, but for its release."""
    flags = [
        f"--{flag.replace('_', '-')}={parameters[name]}"
        for name, flag in {"Architecture": "architecture", **_TEXT_FLAGS}.items()
        if parameters.get(name)
    ]
    flags += ["--spot"] if parameters.get("WorkerMarket") == "spot" else []
    flags += ["--nat"] if parameters.get("Nat") == "true" else []
    return flags + [f"--parameter={name}={parameters[name]}" for name in ("MemoryMb", "StorageMb")]


def _given(args: argparse.Namespace) -> dict[str, str]:
    given = {}
    for name, flag in _TEXT_FLAGS.items():
        if (text := getattr(args, flag)) is not None:
            # A list may have spaces beside its commas.
            given[name] = ",".join(text.replace(",", " ").split()) if name.endswith("Ids") else text
    if args.spot is not None:
        given["WorkerMarket"] = "spot" if args.spot else "on-demand"
    if args.nat is not None:
        given["Nat"] = "true" if args.nat else "false"
    return given


def _network(
    aws: Aws, parameters: Mapping[str, str], vm: InstanceType, worker: InstanceType
) -> dict[str, str]:
    """The parameters that say where it all runs. The first zone must have both types."""
    usable = sorted(vm.zones & worker.zones)
    if parameters.get("VmSubnetIds"):
        if parameters.get("Nat") == "true":
            raise Failure("--nat is for a VPC that the stack makes. In yours, add NAT yourself.")
        for_vms = parameters["VmSubnetIds"].split(",")
        for_functions = parameters.get("FunctionSubnetIds") or for_vms[0]
        vpc, zones = account.subnets(aws, for_vms + for_functions.split(","))
        first, network = zones[for_vms[0]], {"VpcId": vpc, "FunctionSubnetIds": for_functions}
    elif parameters.get("FunctionSubnetIds"):
        raise Failure("--function-subnets needs --subnets.")
    elif parameters.get("Zone"):
        first, network = parameters["Zone"], {}
    elif usable:
        others = sorted(worker.zones - {usable[0]})
        first, network = usable[0], dict(zip(_ZONES, [usable[0], *others] * 3, strict=False))
    else:
        raise Failure(f"No zone of {aws.region} has both {vm.name} and {worker.name}.")
    if first not in usable:
        lacking = worker if first in vm.zones else vm
        raise Failure(
            f"The service is in {first}, which has no {lacking.name}. Choose another type."
        )
    return network
