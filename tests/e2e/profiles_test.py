"""A later run of a pipeline is planned by what an earlier one has measured."""

import json
import os
import time

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from kit.jobs import Run
from kit.programs import program
from kit.services import Service

PAGES = 200


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("profiles")


@pytest.fixture(scope="module")
def service(folder):
    with Service(env={"SPONGE_PROFILES": str(folder)}) as service:
        yield service


def fan_out(service, *flags, fails=False, processes=False):
    def render(page):
        assert not fails
        time.sleep(0.01)
        return page

    p = service.pipeline("--bundle_retries=0", *flags, processes=processes)
    pages = p | beam.Create([PAGES]) | "Pages" >> beam.FlatMap(lambda n: list(range(n)))
    assert_that(pages | "Render" >> beam.Map(render), equal_to(range(PAGES)))
    return Run(p, service.endpoint)


def explain(folder, saved, name="auto"):
    done = program("explain", saved, f"--profiles={folder}", f"--plan-profile={name}")
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr


def test_a_fan_out_is_spread_from_the_second_run_on(service, folder, tmp_path):
    saved = tmp_path / "saved"
    first = fan_out(service, f"--save_pipeline={saved}", processes=True)
    first.result.wait_until_finish()
    assert not first.said("profile")
    plan, _ = explain(folder, saved)
    assert plan.startswith(f'// The profile spreads the {PAGES} elements of "Pages"')
    assert 'shuffle "Pages"' in plan
    assert 'shuffle "Pages"' not in explain(folder, saved, "off")[0]
    for _ in range(2):
        later = fan_out(service)
        later.result.wait_until_finish()
        later.wait_until_it_says("The profile spreads")

    failing = fan_out(service, fails=True)
    failing.wait_until_it_says("Later runs will not be")
    assert "profile" not in explain(folder, saved)[0]


def test_a_partial_combine_of_distinct_keys_is_dropped(service, folder, tmp_path):
    def pairs(count):
        time.sleep(1)
        return [(n, 1) for n in range(count)]

    for _ in range(2):
        with service.pipeline("--plan_profile=keys", f"--save_pipeline={tmp_path / 'saved'}") as p:
            ones = (
                p | beam.Create([10_000]) | beam.FlatMap(pairs) | "Each" >> beam.CombinePerKey(sum)
            )
            assert_that(ones | beam.Values() | beam.CombineGlobally(sum), equal_to([10_000]))
    plan, _ = explain(folder, tmp_path / "saved", "keys")
    assert plan.count("drops the partial combine") == 1
    assert 'convert_to_accumulators "Each"' in plan
    profile = json.loads((folder / "keys.json").read_text())
    assert (profile["version"], profile["was_advised"]) == (1, True)
    assert profile["transforms"]["Each"]["inputs"] == 10_000
    assert profile["transforms"]["Each"]["outputs"]["None"]["elements"] == 10_000


def test_a_bad_profile_is_ignored_with_a_warning_and_replaced(service, folder, tmp_path):
    file, saved = folder / "bad.json", tmp_path / "saved"
    file.write_text('{"version": 1, "transfo')
    run = fan_out(service, "--plan_profile=bad", f"--save_pipeline={saved}")
    run.result.wait_until_finish()
    run.wait_until_it_says("bad.json is ignored: it is damaged")

    good = json.loads(file.read_text())
    faults = [
        ({"shape": "other"}, "has changed"),
        ({"version": 2}, "later"),
        ({"slots": -1}, "damaged"),
    ]
    for change, words in [*faults, ({}, "30 days")]:
        file.write_text(json.dumps(good | change))
        os.utime(file, None if change else (0, 0))
        plan, warning = explain(folder, saved, "bad")
        assert words in warning
        assert "profile" not in plan
