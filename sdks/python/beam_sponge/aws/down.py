"""``beam-sponge aws down``. It can be run again, from wherever it was interrupted."""

import shlex
import tempfile
from pathlib import Path

from beam_sponge.aws import account, plan, release
from beam_sponge.aws.programs import confirm, say
from beam_sponge.aws.stack import Description, Stack
from beam_sponge.aws.storage import Bucket, Repository


def down(stack: Stack, given_bucket: str | None, *, is_confirmed: bool) -> None:
    aws, account_id = stack.aws, account.account_id(stack.aws)
    found = stack.settled()
    name = found.parameters["BucketName"] if found else given_bucket
    bucket = Bucket(aws, stack.name, account_id, name)
    if found:
        say(f"This stops the jobs of {stack.name!r} in {aws.region}, in the account {account_id}.")
        say("It removes their VMs, functions, images and logs, and keeps their checkpoints.")
    else:
        say(f"There is no stack {stack.name!r} in {aws.region}. This removes what one has left.")
    if not is_confirmed:
        confirm("Go on?")

    again = _command_again(stack, found, bucket)
    if found:
        say("Lambda can take twenty minutes to let go of the network.")
        stack.delete()
    stack.end_workers()
    aws.call_unless("ParameterNotFound", "ssm", "delete-parameter", Name=stack.key_parameter)
    Repository(aws, stack.name).remove()
    say(f"\n{_clear(bucket, again)}")


def _command_again(stack: Stack, found: Description | None, bucket: Bucket) -> str:
    """The `up` that gives the jobs in the store what they have now."""
    words = ["beam-sponge", "aws", "up", f"--name={stack.name}", f"--region={stack.aws.region}"]
    words += [] if bucket.is_own else [f"--bucket={bucket.name}"]
    if not found:
        return f"{shlex.join(words)}  # and the other flags that it had"
    words += plan.flags_for(found.parameters)
    with tempfile.TemporaryDirectory(prefix="sponge-") as scratch:
        if bucket.exists():
            bucket.fetch_release(found.parameters["Release"], Path(scratch))
        if Path(scratch, release.VERSIONS).exists():
            java = release.read_versions(Path(scratch))["JAVA_VERSION"]
            words += [f"--java={java}"] if java else []
            words += ["--requirements=FILE"] if Path(scratch, release.WANTED).stat().st_size else []
    return shlex.join(words)


def _clear(bucket: Bucket, again: str) -> str:
    """Removes all but the store, and says what is left."""
    if not bucket.exists():
        return "Nothing is left."
    bucket.remove_releases()
    if bucket.is_own and bucket.remove_if_empty():
        return "Nothing is left."
    sizes = bucket.sizes("store/")
    if not sizes:
        return f"All that is left is the bucket {bucket.name}, which holds nothing of Sponge's."
    return (
        f"All that still bills is the jobs and checkpoints in {bucket.url('store')}: "
        f"{sum(sizes) / 1e6:.1f} MB.\n"
        f"To resume the jobs that were running, with the same Python and Beam:\n\n  {again}\n\n"
        "To give them up:\n\n"
        f"  aws s3 rm --recursive {bucket.url('store/')}"
    )
