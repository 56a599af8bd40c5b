"""The commands and their flags."""

import argparse
import re
import sys
from pathlib import Path

from beam_sponge.aws import down, release, sessions, status, up
from beam_sponge.aws.programs import Aws, Failure
from beam_sponge.aws.stack import Stack


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z](-?[a-z0-9])*", text) or len(text) > 24:
        raise argparse.ArgumentTypeError("a name is up to 24 small letters, digits and hyphens")
    return text


def _parameter(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("it must be NAME=VALUE")
    return name, value


def _port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise argparse.ArgumentTypeError("a port is a number from 1 to 65535")
    return int(text)


def _stack_flags() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(add_help=False)
    flags.add_argument("--name", type=_name, default="sponge", help="of the stack; default: sponge")
    flags.add_argument("--region", help="default: $AWS_REGION, or that of the profile")
    flags.add_argument("--profile", help="of the AWS CLI")
    return flags


def _release_flags() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(add_help=False)
    add = flags.add_argument
    add("--wheel", type=Path, metavar="FILE", help="Sponge for Linux; default: the one in ./dist")
    add("--requirements", type=Path, metavar="FILE", help="what your Python jobs import")
    add("--java", type=int, choices=[0, 11, 17, 21, 25], help="also run Java jobs; 0: no longer")
    add("--architecture", choices=list(release.MACHINES), help="default: that of this machine")
    return flags


def _add_up_flags(flags: argparse.ArgumentParser) -> None:
    add, switch = flags.add_argument, argparse.BooleanOptionalAction
    add("--vm-type", metavar="TYPE", help="of the service; default: m7i.large or m7g.large")
    add("--worker-type", metavar="TYPE", help="default: m7i.xlarge or m7g.xlarge")
    add("--spot", action=switch, help="start workers as Spot instances")
    add("--nat", action=switch, help="let functions reach the internet and all of AWS's APIs")
    add("--pipeline-policy", metavar="ARN", help="a managed policy with what your jobs need")
    add("--pipeline-security-groups", metavar="IDS", help="that your databases admit, with commas")
    add("--subnets", metavar="IDS", help="of your own VPC, with commas; default: a new VPC")
    add("--function-subnets", metavar="IDS", help="of that VPC; default: the first of --subnets")
    add("--bucket", metavar="NAME", help="one of your own for checkpoints and releases")
    add(
        "--parameter",
        type=_parameter,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any other parameter of the template, such as MemoryMb",
    )
    add(
        "--upgrade",
        action="store_true",
        help="take the newest AMI and packages, and this Python and Beam",
    )
    add("--yes", action="store_true", help="do not ask")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("beam-sponge aws", description="Runs a service on AWS.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, about: str, *shared: argparse.ArgumentParser) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=about, description=about, parents=shared)

    stack, contents = _stack_flags(), _release_flags()
    about = "Create the service, or update it. What is not given stays as it is."
    _add_up_flags(command("up", about, stack, contents))
    command("status", "Show the stack and its VMs.", stack)
    connect = command("connect", "Make the service and its page answer on this machine.", stack)
    connect.add_argument("--port", type=_port, default=8099, help="for jobs; default: 8099")
    connect.add_argument("--page-port", type=_port, default=8074, help="default: 8074")
    doctor = command("doctor", "Run `beam-sponge doctor` on the service's VM.", stack)
    doctor.add_argument(
        "--reach",
        action="append",
        default=[],
        metavar="HOST:PORT",
        help="an address that functions must be able to connect to",
    )
    remove = command("down", "Remove all that bills, but for the checkpoints.", stack)
    remove.add_argument("--bucket", metavar="NAME", help="that of `up`, if the stack is gone")
    remove.add_argument("--yes", action="store_true", help="do not ask")
    folder = command("release", "Make what VMs and images install, for the template.", contents)
    folder.add_argument("folder", type=Path, help="a new or empty one")
    return parser


def _run(args: argparse.Namespace) -> None:
    if args.command == "release":
        release.make_by_hand(args)
        return
    stack = Stack(Aws(args.region, args.profile), args.name)
    match args.command:
        case "up":
            up.up(stack, args)
        case "status":
            status.status(stack)
        case "connect":
            sessions.connect(stack, args.port, args.page_port)
        case "doctor":
            sessions.doctor(stack, args.reach)
        case "down":
            down.down(stack, args.bucket, is_confirmed=args.yes)


def main() -> None:
    args = _parser().parse_args()
    try:
        _run(args)
    except (Failure, OSError) as failure:
        sys.exit(f"beam-sponge: {failure}")
    except KeyboardInterrupt:
        if args.command in ("up", "down"):
            print("\nWhat AWS has begun goes on. Run this again to finish.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
