"""``beam-sponge aws status``."""

import shlex

from beam_sponge.aws.programs import say
from beam_sponge.aws.stack import Stack, Vm


def status(stack: Stack) -> None:
    found, services, workers = stack.need(), stack.service_vms(), stack.workers()
    parameters = found.parameters
    sdks = [sdk for sdk in ("Python", "Java") if parameters.get(f"{sdk}ImageUri")]
    rows = [("stack", f"{stack.name} in {stack.aws.region}: {found.state}")]
    rows += [("service", _describe(vm)) for vm in services] or [("service", "no VM")]
    rows += [("worker", _describe(vm)) for vm in workers] or [("workers", "none")]
    rows += [
        ("functions", ", ".join(f"{stack.name}-{sdk.lower()}" for sdk in sdks)),
        ("release", f"s3://{parameters['BucketName']}/{parameters['Release']}"),
        ("store", f"s3://{parameters['BucketName']}/store"),
        ("logs", shlex.join(stack.aws.command("logs", "tail", stack.log_group, "--follow"))),
        ("jobs", "`beam-sponge jobs list`, while `beam-sponge aws connect` runs"),
    ]
    for label, text in rows:
        say(f"{label:<11}{text}")


def _describe(vm: Vm) -> str:
    return f"{vm.id}, {vm.type} in {vm.zone}, {vm.state}, launched {vm.launched}"
