"""Command-line arguments that several benchmarks take."""

import argparse
from collections.abc import Iterable


def add_selection(parser: argparse.ArgumentParser, flag: str, names: Iterable[str]) -> None:
    """Any number of `names`, and by default all."""
    choices = list(names)
    parser.add_argument(flag, nargs="+", choices=choices, default=choices)


def add_scale(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("--scale", type=float, default=1.0, help=f"multiplies {what}")


def positive(text: str) -> int:
    """The type of an argument that counts something."""
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text}")
    return int(text)


def misuse(message: str) -> argparse.ArgumentError:
    """Raised from a command's `run`, it ends the program with the usage and this message."""
    return argparse.ArgumentError(None, message)
