"""What Interactive Beam needs of a runner, for ``ib.collect`` and ``ib.show``.

It adds steps that write each collection to a file in its *cache*, and reads that file as soon as
`run` returns. Later jobs get steps that read the cache, in place of those that filled it.
"""

import sys
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.runners.runner import PipelineRunner

from beam_sponge.connection import is_loopback
from beam_sponge.placeholders import INTERACTIVE_BEAM

# The labels of its steps, each followed by the key of a collection.
_CACHE_WRITER = "ReifyBefore_WriteCache_"
_CACHE_READER = "UnreifyAfter_ReadCache_"


class NotebookRunner(PipelineRunner):
    """The base of a runner whose `run` would return before its job has ended."""

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> Any:
        if INTERACTIVE_BEAM not in sys.modules:
            return super().run_pipeline(pipeline, options)
        steps = _CacheSteps()
        pipeline.visit(steps)
        _restore_types(steps.read)
        if steps.writes:
            _check_cache_is_shared(options)
        result = super().run_pipeline(pipeline, options)
        if steps.writes:
            result.wait_until_finish()
        return result


class _CacheSteps(PipelineVisitor):
    """Finds the collections that are read from the cache, by key, and whether any is written."""

    def __init__(self) -> None:
        self.read: dict[str, beam.PCollection] = {}
        self.writes = False

    def visit_transform(self, step: AppliedPTransform) -> None:
        label = step.full_label.rpartition("/")[2]
        if label.startswith(_CACHE_READER):
            (self.read[label.removeprefix(_CACHE_READER)],) = step.outputs.values()
        elif label.startswith(_CACHE_WRITER):
            self.writes = True


def _restore_types(read: dict[str, beam.PCollection]) -> None:
    """What comes from the cache is declared as anything, in the global window."""
    from apache_beam.runners.interactive.utils import cacheables

    originals = {each.to_key().to_str(): each.pcoll for each in cacheables().values()}
    for key, collection in read.items():
        collection.element_type = originals[key].element_type
        collection._windowing = originals[key].windowing


def _check_cache_is_shared(options: PipelineOptions) -> None:
    endpoint = options.view_as(PortableOptions).job_endpoint
    cache_root = sys.modules[INTERACTIVE_BEAM].current_env().options.cache_root
    if endpoint and not is_loopback(endpoint) and not cache_root:
        raise ValueError(
            "Interactive Beam keeps its results in this machine's temporary folder, which the "
            f"service at {endpoint} cannot write. Set ib.options.cache_root to a folder that both "
            "machines have, before you make the pipeline."
        )
