"""The checkout that the benchmarks run from."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
SDKS = ROOT / "sdks"


def python_path(sdks: Path = SDKS) -> str:
    """The SDK, the benchmarks, and the examples and the tests' kit, which some of them use."""
    folders = [sdks / "python", ROOT / "nexmark", ROOT / "examples", ROOT / "tests"]
    return os.pathsep.join(map(str, folders))


def export_python_path() -> None:
    """For this process and for all that it starts, since SDK workers unpickle from there."""
    os.environ["PYTHONPATH"] = python_path()
    sys.path[:0] = python_path().split(os.pathsep)
