"""Beam's own PortableRunnerTest, through its stock client, in both local environments.

Beam skips two timer cases by the name of the test class, so they run under these names.
"""

import contextlib

import pytest
from apache_beam.runners.portability import portable_runner_test as upstream

from beam_sponge.program import find_program
from kit.programs import executable, process_flags


class _OnSponge:
    @pytest.fixture(autouse=True)
    def _use(self, sponge, tmp_path):
        self.sponge = sponge
        self.tmp_path = tmp_path

    def create_options(self):
        return self.sponge.stock_options(
            "--max_cache_memory_usage_mb=100",
            "--experiments=data_buffer_time_limit_ms=1000",
            *self.environment_flags(),
        )


class LoopbackTest(_OnSponge, upstream.PortableRunnerTest):
    def environment_flags(self):
        return ["--environment_type=LOOPBACK"]


@pytest.mark.conformance
class ProcessTest(_OnSponge, upstream.PortableRunnerTest):
    command = None

    def environment_flags(self):
        return process_flags(self.command or find_program())

    @contextlib.contextmanager
    def assertWarnsRegex(self, category, pattern):
        """The warning arises in an SDK process, so it is looked for in what that prints."""
        errors = self.tmp_path / "errors"
        self.command = executable(
            self.tmp_path / "boot", f'#!/bin/sh\nexec "{find_program()}" "$@" 2>>"{errors}"\n'
        )
        yield
        self.assertIn(category.__name__, errors.read_text())
        self.assertRegex(errors.read_text(), pattern)


@pytest.mark.conformance
class PatchedProcessTest(ProcessTest):
    """With the main module of the processes that SpongeRunner starts."""

    def environment_flags(self):
        main = "--environment_options=process_variables=SPONGE_PYTHON_MAIN=beam_sponge.worker"
        return [*super().environment_flags(), main]
