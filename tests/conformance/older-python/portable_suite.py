"""Runs the installed SDK's PortableRunnerTest against a job endpoint, with loopback workers.

Prints a line for each test, in the form that ci/suite.sh describes.
"""

import os
import re
import signal
import sys
import time
import unittest
from pathlib import Path

from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions
from apache_beam.runners.portability import portable_runner_test

MODE = "older-python"


class TimedOut(BaseException):
    """Not an Exception, which a test may be waiting to catch."""


def time_out(*_: object) -> None:
    raise TimedOut


def suite_at(endpoint: str) -> type[unittest.TestCase]:
    class OnSponge(portable_runner_test.PortableRunnerTest):
        @classmethod
        def _create_job_endpoint(cls) -> str:
            return endpoint

        def create_options(self) -> PipelineOptions:
            options = super().create_options()
            options.view_as(PortableOptions).environment_type = "LOOPBACK"
            return options

    return OnSponge


def read_exclusions(path: Path) -> dict[str, str]:
    lines = [line for line in path.read_text().splitlines() if line.strip() and line[0] != "#"]
    rows = (line.split(maxsplit=2) for line in lines)
    return {test: reason for mode, test, reason in rows if mode in (MODE, "all")}


def run(test: unittest.TestCase, timeout: int, report: Path) -> tuple[str, str]:
    """Returns the outcome and its detail."""
    result = unittest.TestResult()
    start = time.monotonic()
    signal.alarm(timeout)
    test.run(result)
    signal.alarm(0)
    elapsed = f"{time.monotonic() - start:.1f}s"

    if not result.wasSuccessful():
        traces = "\n".join(trace for _, trace in result.errors + result.failures)
        report.write_text(traces)
        cause = traces.strip().rpartition("\n")[2] or "passed, but is marked to fail"
        return "FAIL", f"{elapsed} {cause[:300]}"
    if result.skipped:
        return "SKIP", f"skipped by Beam: {result.skipped[0][1]}"
    if result.expectedFailures:
        return "SKIP", "marked to fail by Beam"
    return "PASS", elapsed


def main(endpoint: str, pattern: str, exclusions: str, failures: str, timeout: str) -> None:
    lines, sys.stdout = sys.stdout, sys.stderr
    signal.signal(signal.SIGALRM, time_out)
    reasons = read_exclusions(Path(exclusions))
    suite = suite_at(endpoint)
    for name in filter(re.compile(pattern).search, unittest.TestLoader().getTestCaseNames(suite)):
        if name in reasons:
            outcome, detail = "SKIP", reasons[name]
        else:
            print("===", name, flush=True)
            outcome, detail = run(suite(name), int(timeout), Path(failures, f"{MODE}-{name}.txt"))
        print(outcome, MODE, name, detail, file=lines, flush=True)
    # The worker of a test that timed out would keep the interpreter from exiting.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
