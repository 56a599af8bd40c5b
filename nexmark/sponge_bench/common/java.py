"""Builds and starts the jobs of nexmark/java."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from sponge_bench.common import checkout

_SCRIPT = checkout.ROOT / "nexmark" / "java" / "run"
_CACHE = checkout.ROOT / ".cache" / "nexmark-java"
JOBS, RUNNER, BASELINE_RUNNER = (_CACHE / f"{it}.jar" for it in ("jobs", "runner", "baseline"))
# For a JVM that only submits a job.
CLIENT_FLAGS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


def build() -> None:
    output_of([str(_SCRIPT), "build"])


def build_baseline(sdks: Path) -> None:
    """Compiles the runner of another checkout into `BASELINE_RUNNER`."""
    output_of([str(_SCRIPT), "build-baseline", str(sdks)])


def libraries(name: str) -> list[Path]:
    """Those of `runner`, `suite`, `flink` or `prism`."""
    return [Path(it) for it in (_CACHE / f"{name}.classpath").read_text().strip().split(os.pathsep)]


def command(main: str, jars: Sequence[Path], flags: Sequence[str]) -> list[str]:
    """Starts the class `main` of the jobs, with those jars, and with `flags` for the JVM."""
    home = os.environ.get("JAVA_HOME")
    path = os.pathsep.join(map(str, [JOBS, *jars]))
    return [f"{home}/bin/java" if home else "java", *flags, "-cp", path, main]


def output_of(words: Sequence[str]) -> str:
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{words[0]} failed: {done.stderr[:2000]}")
    return done.stdout
