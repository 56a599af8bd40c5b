"""A release: the folder of wheels and scripts that every VM and function image installs.

It is named by its content, so any change of that replaces the VMs and the images.
"""

import argparse
import email
import hashlib
import importlib.metadata
import platform
import re
import shutil
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from beam_sponge.aws.programs import Failure, run, say
from beam_sponge.aws.stack import DEPLOY

# What Python's wheels call each of AWS's architectures.
MACHINES = {"x86_64": "x86_64", "arm64": "aarch64"}
# The wheels with their hashes; what the user has asked for; and the SDKs' versions, for a shell.
LOCK, WANTED, VERSIONS = "requirements.txt", "requirements.in", "versions"
# Those of Amazon Linux 2023.
_PYTHONS = ("3.11", "3.12", "3.13", "3.14")
_GLIBC_MINOR = 34


@dataclass(frozen=True)
class Contents:
    """What a release is made of."""

    wheel: Path
    architecture: str
    requirements: Path | None
    java: int | None
    # A job's pickles open only with the same versions, so these are this interpreter's.
    python: str
    beam: str

    def versions(self) -> str:
        java = self.java or ""
        return f"PYTHON_VERSION={self.python}\nBEAM_VERSION={self.beam}\nJAVA_VERSION={java}\n"

    def images(self) -> dict[str, str]:
        """For each SDK that gets a function, the build argument of its image."""
        java = {"java": f"JAVA_VERSION={self.java}"} if self.java else {}
        return {"python": f"PYTHON_VERSION={self.python}", **java}

    def __str__(self) -> str:
        parts = [self.wheel.name, f"Python {self.python}", f"Beam {self.beam}"]
        parts += [f"Java {self.java}"] if self.java else []
        return ", ".join(parts + ([self.requirements.name] if self.requirements else []))


def own_architecture() -> str:
    return "arm64" if platform.machine() in ("arm64", "aarch64") else "x86_64"


def read_versions(folder: Path) -> dict[str, str]:
    lines = (folder / VERSIONS).read_text().splitlines()
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def find_wheel(given: Path | None, architecture: str) -> Path | None:
    """The one that was given, or else the newest in ./dist."""
    pattern = f"beam_sponge-*manylinux*_{MACHINES[architecture]}.whl"
    if not given:
        return max(Path("dist").glob(pattern), key=lambda it: it.stat().st_mtime, default=None)
    if not given.is_file():
        raise Failure(f"There is no file {given}.")
    if not given.match(pattern):
        raise Failure(f"For {architecture}, the wheel must be called {pattern}, not {given.name}.")
    return given


def contents(
    wheel: Path | None, architecture: str, requirements: Path | None, java: int | None
) -> Contents:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    if not wheel:
        raise Failure(
            f"There is no wheel of Sponge for Linux on {architecture} in ./dist. Name one with "
            "--wheel. Each release has them, and `make wheel` builds them."
        )
    if python not in _PYTHONS:
        raise Failure(
            f"Jobs run on the Python that submits them, and Amazon Linux has no {python}. "
            f"Install Sponge in one of {', '.join(_PYTHONS)}."
        )
    if requirements and not requirements.is_file():
        raise Failure(f"There is no file {requirements}.")
    beam = importlib.metadata.version("apache-beam")
    return Contents(wheel, architecture, requirements, java, python, beam)


def make(folder: Path, contents: Contents, earlier: Path | None = None) -> str:
    """Fills an empty `folder`, and returns the release's name.

    If the same was asked of an `earlier` release, the packages keep the versions that it has.
    """
    shutil.copytree(DEPLOY, folder, ignore=shutil.ignore_patterns("stack.yaml"), dirs_exist_ok=True)
    (folder / VERSIONS).write_text(contents.versions())
    (folder / WANTED).write_bytes(
        contents.requirements.read_bytes() if contents.requirements else b""
    )
    is_same = earlier and all(
        (earlier / name).read_bytes() == (folder / name).read_bytes() for name in (VERSIONS, WANTED)
    )
    _download(folder / "wheels", contents, _pins(earlier / LOCK) if earlier and is_same else "")
    (folder / LOCK).write_text("".join(map(_locked, sorted((folder / "wheels").iterdir()))))

    # The lock stands for the wheels.
    digest = hashlib.sha256()
    for file in sorted(path for path in folder.iterdir() if path.is_file()):
        digest.update(file.name.encode() + b"\0" + file.read_bytes())
    return digest.hexdigest()[:12]


def _pins(lock: Path) -> str:
    pins = [line.split()[0] for line in lock.read_text().splitlines()]
    return "\n".join(pin for pin in pins if not pin.startswith("beam_sponge=="))


def _download(wheels: Path, contents: Contents, pins: str) -> None:
    machine = MACHINES[contents.architecture]
    tags = [f"manylinux_2_{minor}" for minor in range(_GLIBC_MINOR, 4, -1)] + ["manylinux2014"]
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    pip += ["--only-binary=:all:", f"--dest={wheels}"]
    pip += [f"--platform={tag}_{machine}" for tag in tags]
    pip += [f"--requirement={contents.requirements}"] if contents.requirements else []
    # Functions build a job's staged packages with these tools, and with no index.
    pip += [str(contents.wheel.resolve()), f"apache-beam[aws]=={contents.beam}"]
    pip += ["pip", "setuptools", "wheel"]
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
        print(pins, file=constraints, flush=True)
        purpose = f"get a wheel for Linux on {contents.architecture} of every package"
        purpose += " at its present version, which --upgrade lifts" if pins else ""
        pip.append(f"--constraint={constraints.name}")
        run(pip, purpose)
        while more := sorted(_only_on_target(wheels, machine) - set(pip)):
            pip += more
            run(pip, purpose)


def _only_on_target(wheels: Path, machine: str) -> set[str]:
    """What these need on Linux and not here. Whatever the platform, pip asks about this machine."""
    here = {"extra": ""}
    target = here | {
        "platform_machine": machine,
        "platform_system": "Linux",
        "sys_platform": "linux",
    }
    needed = set()
    for wheel in wheels.iterdir():
        with zipfile.ZipFile(wheel) as archive:
            (name,) = (
                it for it in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", it)
            )
            metadata = email.message_from_bytes(archive.read(name))
        for requirement in map(Requirement, metadata.get_all("Requires-Dist", [])):
            marker, requirement.marker = requirement.marker, None
            if marker and marker.evaluate(target) and not marker.evaluate(here):
                needed.add(str(requirement))
    return needed


def _locked(wheel: Path) -> str:
    name, version, *_ = wheel.name.split("-")
    return f"{name}=={version} --hash=sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}\n"


def docker_build(folder: Path, contents: Contents, sdk: str, tag: str) -> list[str]:
    """Lambda takes only an image for one platform, with no attestation."""
    target = "linux/arm64" if contents.architecture == "arm64" else "linux/amd64"
    return [
        *["docker", "build", f"--platform={target}", "--provenance=false", f"--tag={tag}"],
        *[
            f"--file={folder / sdk}.Dockerfile",
            f"--build-arg={contents.images()[sdk]}",
            str(folder),
        ],
    ]


def make_by_hand(args: argparse.Namespace) -> None:
    """``beam-sponge aws release``."""
    if args.folder.exists() and any(args.folder.iterdir()):
        raise Failure(f"{args.folder} is not empty.")
    architecture = args.architecture or own_architecture()
    wanted = contents(
        find_wheel(args.wheel, architecture), architecture, args.requirements, args.java
    )
    name = make(args.folder, wanted)
    shutil.copy(DEPLOY / "stack.yaml", args.folder)
    say(f"{args.folder} has the release {name}: {wanted}. Publish it, and deploy its stack.yaml:\n")
    say(f"aws s3 cp --recursive {args.folder} s3://BUCKET/releases/{name}")
    for sdk in wanted.images():
        tag = f"REPOSITORY:{name}-{sdk}"
        say(f"{' '.join(docker_build(args.folder, wanted, sdk, tag))}\ndocker push {tag}")
