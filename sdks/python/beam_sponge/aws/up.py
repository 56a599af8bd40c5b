"""``beam-sponge aws up``."""

import argparse
import tempfile
from collections.abc import Mapping
from pathlib import Path

from beam_sponge.aws import account, plan, release
from beam_sponge.aws.programs import Failure, confirm, say
from beam_sponge.aws.stack import Stack
from beam_sponge.aws.storage import Bucket, Repository, need_docker

# The states in which CloudFormation takes no update, and the way out of each.
_STUCK = {
    "UPDATE_ROLLBACK_FAILED": "aws cloudformation continue-update-rollback",
    "DELETE_FAILED": "beam-sponge aws down",
}


def up(stack: Stack, args: argparse.Namespace) -> None:
    aws, account_id = stack.aws, account.account_id(stack.aws)
    found = stack.settled()
    if found and found.state in _STUCK:
        raise Failure(
            f"The stack is in the state {found.state}. First run `{_STUCK[found.state]}`."
        )
    now = found.parameters if found and not found.has_never_worked else {}
    bucket = Bucket(aws, stack.name, account_id, args.bucket or now.get("BucketName"))
    if now and bucket.name != now["BucketName"]:
        raise Failure(f"The stack's jobs are in the bucket {now['BucketName']}, and cannot move.")
    has_bucket = bucket.exists()
    if not has_bucket and not bucket.is_own:
        raise Failure(f"There is no bucket {bucket.name}.")
    if has_bucket and not now and (other := bucket.other_stack()):
        raise Failure(
            f"The stack {other!r} uses {bucket.name}, and would lose its jobs to this one."
        )

    with tempfile.TemporaryDirectory(prefix="sponge-") as scratch:
        earlier, folder = Path(scratch, "earlier"), Path(scratch, "release")
        if now:
            bucket.fetch_release(now["Release"], earlier)
        contents = _contents(args, now, earlier)
        planned = plan.make(aws, args, now)
        parameters = planned.parameters | {"BucketName": bucket.name}
        if contents:
            need_docker()
            say("Collecting the wheels of the release.")
            is_pinned = earlier.exists() and not args.upgrade
            name = release.make(folder, contents, earlier if is_pinned else None)
            parameters["Release"] = f"{bucket.releases}/{name}"

        say(f"\nThe stack {stack.name!r} in {aws.region}, in the account {account_id}:\n")
        _show(planned, contents, bucket)
        if now:
            _show_changes(now, parameters)
        elif has_bucket and bucket.sizes("store/"):
            say("The store has jobs of an earlier service. Those that were running resume.\n")
        if not args.yes:
            confirm("Update it?" if now else "Create it?")

        repository = Repository(aws, stack.name)
        if contents:
            bucket.prepare()
            say("Uploading the release.")
            bucket.publish_release(folder, parameters["Release"])
            images = repository.publish(folder, contents, name)
            parameters.update(PythonImageUri=images["python"], JavaImageUri=images.get("java", ""))
    if found and found.has_never_worked:
        say("Deleting what a failed attempt has left.")
        stack.delete()
    if parameters.get("WorkerMarket") == "spot" and now.get("WorkerMarket") != "spot":
        # EC2 needs this role, and the service may not create it. It is refused if it is there.
        role = {"AWSServiceName": "spot.amazonaws.com"}
        aws.call_unless("InvalidInput", "iam", "create-service-linked-role", **role)
    _deploy(stack, bucket, parameters, exists=bool(now))
    if contents:
        bucket.remove_releases(but=name)
        repository.remove_images(but=name)
    flags = f"--name {stack.name} --region {aws.region}"
    say("\nThe service runs. Reach it, and check it, with:\n")
    say(f"  beam-sponge aws connect {flags}\n  beam-sponge aws doctor {flags}")


def _contents(
    args: argparse.Namespace, now: Mapping[str, str], earlier: Path
) -> release.Contents | None:
    """Those of the release. None if the stack keeps its own, for lack of a wheel."""
    architecture = plan.architecture_of(args, now)
    wheel = release.find_wheel(args.wheel, architecture)
    asks_for_new = args.requirements or args.java is not None or args.upgrade
    if not wheel and not asks_for_new and architecture == now.get("Architecture"):
        return None
    requirements, java = args.requirements, args.java
    if earlier.exists():
        if not requirements and (earlier / release.WANTED).stat().st_size:
            requirements = earlier / release.WANTED
        if java is None:
            java = int(release.read_versions(earlier)["JAVA_VERSION"] or 0)
    contents = release.contents(wheel, architecture, requirements, java)
    if earlier.exists() and not args.upgrade:
        versions = release.read_versions(earlier)
        python, beam = versions["PYTHON_VERSION"], versions["BEAM_VERSION"]
        if (python, beam) != (contents.python, contents.beam):
            raise Failure(
                f"The stack has Python {python} with Beam {beam}, and this is Python "
                f"{contents.python} with Beam {contents.beam}. Its Python jobs could not resume. "
                "Drain them or make savepoints, and then pass --upgrade."
            )
    return contents


def _show(planned: plan.Plan, contents: release.Contents | None, bucket: Bucket) -> None:
    parameters, vm, worker = planned.parameters, planned.vm, planned.worker
    if parameters.get("VpcId"):
        network = f"your VPC {parameters['VpcId']}, with its own routes"
    else:
        reach = "the internet" if parameters.get("Nat") == "true" else "only S3 (see --nat)"
        network = (
            f"a VPC of its own, with the service in {parameters['Zone']}; functions reach {reach}"
        )
    market = parameters.get("WorkerMarket", "on-demand")
    rows = {
        "service": f"one {vm.name}, which is replaced if it is lost",
        "functions": "in Lambda, for bursts; they bill only while a job runs",
        "workers": f"{market} {worker.name}, for bursts that last, at up to "
        f"${parameters['WorkerPrice']} an hour each",
        "network": network,
        "release": str(contents or "stays as it is, since there is no wheel in ./dist"),
        "store": bucket.url("store"),
    }
    for label, text in rows.items():
        say(f"  {label:<11}{text}")
    costs = planned.idle_costs()
    parts = ", ".join(f"{what} ${dollars:.2f}" for what, dollars in costs.items())
    say(f"\nIdle, it costs about ${sum(costs.values()):.0f} a month: {parts}.")
    say("Jobs add their functions, workers, checkpoints and logs.\n")
    for warning in planned.warnings:
        say(f"Warning: {warning}\n")


def _show_changes(now: Mapping[str, str], parameters: Mapping[str, str]) -> None:
    changed = [name for name, value in parameters.items() if value != now.get(name)]
    for name in changed:
        say(f"  {name} changes from {now.get(name) or 'none'} to {parameters[name] or 'none'}")
    if changed:
        say("\nIf that replaces the VM, its jobs pause for a few minutes, and then resume.\n")
    else:
        say("No parameter changes.\n")


def _deploy(stack: Stack, bucket: Bucket, parameters: Mapping[str, str], *, exists: bool) -> None:
    try:
        stack.deploy(parameters, exists=exists)
    except Failure as failure:
        log = bucket.read(f"{parameters['Release']}/boot-failure.log")
        said = f"\nThe last VM that could not start has logged:\n{log}" if log else ""
        raise Failure(
            f"{failure}{said}\nRun `up` again with the same flags, or `down` to remove it all."
        ) from None
