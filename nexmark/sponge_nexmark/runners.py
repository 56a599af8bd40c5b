"""Starts a Java job on one of the runners, with its best settings."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from sponge_bench.runners import cores, prism_service

SPONGE, FLINK, PRISM, DIRECT = "sponge", "flink", "prism", "direct"
PEERS = (FLINK, PRISM, DIRECT)
LAUNCHER = "org.apache.beam.sdk.nexmark.Main"

_CACHE = Path(__file__).resolve().parents[2] / ".cache" / "suite"
_JVM = [
    # On few cores, it is the fastest collector for every one of them.
    "-XX:+UseParallelGC",
    *(f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("lang", "util", "nio")),
]


def java(runner: str, main: str, properties: Sequence[str] = ()) -> list[str]:
    """The command that starts the class `main` with the libraries of a runner."""
    libraries = _CACHE / f"{runner if runner in (FLINK, PRISM) else SPONGE}.classpath"
    jars = [_CACHE / "jobs.jar", *([_CACHE / "runner.jar"] if runner == SPONGE else [])]
    path = os.pathsep.join([*map(str, jars), libraries.read_text().strip()])
    home = os.environ.get("JAVA_HOME")
    return [f"{home}/bin/java" if home else "java", *_JVM, *properties, "-cp", path, main]


@contextlib.contextmanager
def flags(runner: str) -> Iterator[list[str]]:
    """The pipeline options for a runner, with any service that they name running."""
    if runner == SPONGE:
        # The peers make no checkpoints either.
        yield ["--runner=SpongeRunner", "--checkpointInterval=0"]
    elif runner == FLINK:
        yield [
            "--runner=FlinkRunner",
            "--flinkMaster=[local]",
            f"--parallelism={cores()}",
            "--fasterCopy=true",
            "--objectReuse=true",
        ]
    elif runner == DIRECT:
        yield [
            "--runner=DirectRunner",
            f"--targetParallelism={cores()}",
            "--enforceImmutability=false",
            "--enforceEncodability=false",
        ]
    else:
        with prism_service(os.environ["PRISM"]) as endpoint:
            yield [
                "--runner=PortableRunner",
                f"--jobEndpoint={endpoint}",
                "--defaultEnvironmentType=LOOPBACK",
                # A loopback worker needs no files. With none named, the client stages all.
                f"--filesToStage={_CACHE / 'jobs.jar'}",
            ]
