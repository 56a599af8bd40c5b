"""Tells the service which program submits a job, so that a rerun finds the job's checkpoint."""

import hashlib
import os
import sys
import sysconfig
import traceback
from pathlib import Path

import apache_beam
from apache_beam.options.pipeline_options import PipelineOptions

_LIBRARIES = [
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(apache_beam.__file__),
    os.path.dirname(__file__),
]


def describe(options: PipelineOptions) -> dict[str, str]:
    """Job options for the functions that have called us, and for the program's own arguments."""
    # Line numbers would make another program of every edit.
    calls = [
        f"{os.path.realpath(frame.f_code.co_filename)} {frame.f_code.co_name}"
        for frame, _ in traceback.walk_stack(None)
        if not _is_library(frame.f_code.co_filename)
    ]
    main = getattr(sys.modules["__main__"], "__spec__", None)
    program = main.name if main else os.path.realpath(sys.argv[0] if sys.argv else "")
    # The cases of a parametrized test have the same callers and the same arguments.
    case = os.environ.get("PYTEST_CURRENT_TEST", "")
    return {
        "sponge_call_site": _digest([program, case, *calls]),
        "sponge_arguments": _digest([os.getcwd(), *_own_arguments(options)]),
    }


def _own_arguments(options: PipelineOptions) -> list[str]:
    """Those that are no pipeline options. The service sees the others, and knows which matter."""
    if not any(word.startswith("--") for word in sys.argv[1:]):
        return sys.argv[1:]  # Listing the options is slow.
    given = {**options.get_all_options(drop_default=True), "runner": ""}
    own, words = [], iter(sys.argv[1:])
    for word in words:
        name, has_value, _ = word.removeprefix("--").partition("=")
        if not word.startswith("--") or name not in given:
            own.append(word)
        elif not has_value and not isinstance(given[name], bool):
            next(words, None)
    return own


def _is_library(file: str) -> bool:
    """Upgrades and debuggers change these frames. A notebook's cells are new files in each run."""
    return not os.path.isfile(file) or any(Path(file).is_relative_to(it) for it in _LIBRARIES)


def _digest(parts: list[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()
