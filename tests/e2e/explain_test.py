"""`beam-sponge explain`, on a pipeline saved with --save_pipeline."""

import subprocess

import apache_beam as beam
import pytest

from beam_sponge.program import find_program
from kit.sources import Offsets

PASSES = [
    "translate",
    "adopt-windows",
    "follow-profile",
    "lower-composites",
    "expand-splittable",
    "extract-combiners",
    "lift-windows",
    "sink-flattens",
    "fuse",
    "insert-routers",
    "insert-transients",
    "insert-merges",
]


class ReadOffsets(beam.DoFn):
    def process(self, _, tracker=beam.DoFn.RestrictionParam(Offsets(10))):
        n = tracker.current_restriction().start
        while tracker.try_claim(n):
            yield n
            n += 1


@pytest.fixture(scope="module")
def saved(shared_service, tmp_path_factory):
    path = tmp_path_factory.mktemp("explain") / "pipeline.pb"
    with shared_service.pipeline(f"--save_pipeline={path}") as p:
        read = p | beam.Impulse() | "ReadOffsets" >> beam.ParDo(ReadOffsets())
        (
            (read, p | beam.Create([1, 2]))
            | beam.Flatten()
            | 'Pair "up"' >> beam.Map(lambda n: (n % 2, n))
            | "Total" >> beam.CombinePerKey(sum)
        )
    return path


def explain(*arguments):
    return subprocess.run([find_program(), "explain", *arguments], capture_output=True, text=True)


def plan(*arguments):
    done = explain(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("after", PASSES)
def test_the_plan_after_each_pass_names_the_user_s_transforms(saved, after):
    text = plan(saved, "--after", after)
    assert "ReadOffsets" in text
    assert "Total" in text


def test_the_passes_reshape_the_plan(saved):
    plans = {after: plan(saved, "--after", after) for after in PASSES}
    assert plans["expand-splittable"] != plans["lower-composites"]
    assert plans["extract-combiners"] != plans["expand-splittable"]
    assert plans["fuse"] != plans["sink-flattens"]
    assert plan(saved) == plans[PASSES[-1]]


def test_graphviz(saved):
    dot = plan(saved, "--format", "dot")
    assert dot.startswith("digraph")
    assert "->" in dot
    assert r"Pair \"up\"" in dot


def test_an_unknown_pass_lists_the_known_ones(saved):
    done = explain(saved, "--after", "polish")
    assert done.returncode != 0
    assert all(name in done.stderr for name in PASSES)


@pytest.mark.parametrize("content", [None, b"\xff not a pipeline"], ids=["missing", "garbled"])
def test_a_bad_file_is_named(tmp_path, content):
    path = tmp_path / "bad.pb"
    if content:
        path.write_bytes(content)
    done = explain(path)
    assert done.returncode != 0
    assert "bad.pb" in done.stderr
    assert "panicked" not in done.stderr
