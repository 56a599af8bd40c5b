"""Keeps tests away from the parts of Beam that download programs."""

from apache_beam.runners.direct.direct_runner import SwitchingDirectRunner
from apache_beam.runners.portability import flink_runner, prism_runner, spark_runner
from apache_beam.utils.subprocess_server import JavaJarServer

_DOWNLOADERS = [
    (SwitchingDirectRunner, "run_pipeline"),
    (prism_runner.PrismJobServer, "__init__"),
    (flink_runner.FlinkRunner, "default_job_server"),
    (spark_runner.SparkRunner, "default_job_server"),
    (JavaJarServer, "_download_jar_to_cache"),
]


def install():
    for owner, name in _DOWNLOADERS:
        assert hasattr(owner, name), f"Beam no longer has {owner.__name__}.{name}"
        setattr(owner, name, _refusal(f"{owner.__name__}.{name}"))


def _refusal(name):
    def refuse(*args, **kwargs):
        raise RuntimeError(f"{name} would download a program, which no test may do")

    return refuse
