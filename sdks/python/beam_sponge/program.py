"""Finds the ``beam-sponge`` program."""

import contextlib
import importlib.metadata
import os
import shutil

NAME = "beam-sponge"


def find_program() -> str:
    """The program's absolute path: ``$SPONGE_BIN``, else this package's, else one on the PATH."""
    if override := os.environ.get("SPONGE_BIN"):
        if found := shutil.which(override):
            return os.path.abspath(found)
        raise FileNotFoundError(f"SPONGE_BIN is {override!r}, which is not an executable file")
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files(NAME) or ():
            if file.name == NAME and os.access(file.locate(), os.X_OK):
                return os.path.abspath(file.locate())
    if found := shutil.which(NAME):
        return os.path.abspath(found)
    raise FileNotFoundError(
        f"The {NAME} program was not found. Install this package with pip, which includes it, "
        "or run `make build` and set SPONGE_BIN to target/release/beam-sponge."
    )
