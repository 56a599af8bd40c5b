"""Collects a job's committed output, wherever its bundles have run."""

import json

import apache_beam as beam

from kit.jobs import metric


class Collect(beam.DoFn):
    """Keeps its input in metrics, which count only where their bundle commits."""

    def process(self, element):
        beam.metrics.Metrics.string_set("test", "results").add(json.dumps(element))
        beam.metrics.Metrics.counter("test", "result_count").inc()


def results(run):
    """What `Collect` was given, sorted, once the job has ended. Checks that none came twice."""
    assert run.result.wait_until_finish() == "DONE"
    sets = metric(run.result, "string_sets", "results")
    found = sorted(json.loads(text) for each in sets for text in each.committed)
    assert run.count("result_count") == len(found)
    return found
