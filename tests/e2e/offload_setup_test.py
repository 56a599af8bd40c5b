"""What a job is told when it cannot offload, and what limits it when it can."""

import socket
import subprocess
import sys
import zipfile

import apache_beam as beam
import pytest

from beam_sponge.program import find_program
from kit.cloud import Cloud
from kit.outputs import Collect, results
from kit.programs import executable
from kit.sources import Burst
from kit.waiting import wait_for


def overloaded(cloud, folder, *flags, count=300):
    source, pipeline = Burst(folder, count, 200, cost=0.012), cloud.pipeline(*flags)
    pipeline | source.read() | beam.ParDo(Collect())
    return cloud.run(pipeline), source


def test_a_loopback_job_never_offloads_and_says_so(cloud, tmp_path):
    before = cloud.call("GET", "invocations")
    run, source = overloaded(cloud, tmp_path, "--environment_type=LOOPBACK", count=50)
    source.begin()
    assert results(run) == list(range(50))
    assert "loopback" in run.wait_until_it_says("never offloads")
    assert len(cloud.call("GET", "invocations")) == len(before)


@pytest.mark.parametrize(
    "fault", ["unavailable", pytest.param("throttle", marks=pytest.mark.conformance)]
)
def test_without_lambda_the_job_goes_on_and_says_so(cloud, tmp_path, fault):
    cloud.call("PUT", "faults", {fault: True})
    run, source = overloaded(cloud, tmp_path)
    run.wait_until_it_says("goes on on its VM")
    source.begin()
    assert results(run) == list(range(300))
    assert run.count("read_home") == 300


@pytest.mark.conformance
def test_offload_begins_when_lambda_is_back(tmp_path):
    with Cloud() as cloud:
        cloud.call("PUT", "faults", {"unavailable": True})
        run, source = overloaded(cloud, tmp_path, count=2400)
        run.wait_until_it_says("goes on on its VM")
        source.begin()
        cloud.call("PUT", "faults", {})
        assert results(run) == list(range(2400))
        assert run.said("available again") and run.count("read_away") > 0


def test_the_cap_on_dollars_limits_the_invocations_that_are_open_at_once(tmp_path):
    with Cloud() as cloud:
        run, source = overloaded(cloud, tmp_path, "--max_dollars_per_hour=0.15", count=500)
        run.wait_until_it_says("1 function is warm.")
        source.begin()
        assert results(run) == list(range(500))
        assert run.said("the cap allows no more")
        wait_for(lambda: cloud.open_invocations() == 0, "the function to be released")
        assert {each["sandbox"] for each in cloud.call("GET", "invocations")} == {1}


def test_a_python_that_the_image_lacks_is_refused_with_both_versions(tmp_path):
    python = executable(tmp_path / "python", "#!/bin/sh\necho 3.9 2.60.0")
    with Cloud(function_env={"SPONGE_PYTHON": str(python)}) as cloud:
        with pytest.raises(RuntimeError, match="FAILED_PRECONDITION") as refusal:
            overloaded(cloud, tmp_path)
        ours = f"Python 3.{sys.version_info.minor} with Beam {beam.__version__}"
        assert f"needs {ours}" in str(refusal.value)
        assert "has Python 3.9 with Beam 2.60.0" in str(refusal.value)

        run, source = overloaded(cloud, tmp_path, "--max_functions=0", count=4)
        source.begin()
        assert results(run) == list(range(4))


def test_local_cloud_rehearses_a_burst_with_staged_packages_and_leaves_nothing(script):
    with zipfile.ZipFile(script.folder / "answer-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("answer.py", "VALUE = 42")
        wheel.writestr(
            "answer-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1"
        )
        wheel.writestr("answer-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("answer-1.dist-info/RECORD", "")
    output, _ = script.run(
        """
        from kit.sources import Burst
        from kit.work import in_function
        from kit.jobs import metric
        from kit.waiting import wait_for

        def look(n):
            import answer
            beam.metrics.Metrics.counter("test", f"{answer.VALUE} {in_function()}").inc()

        source, pipeline = Burst(".", 10**6, 200, cost=0.01), beam.Pipeline(options=options)
        pipeline | source.read() | beam.Map(look)
        result = pipeline.run()
        source.begin()
        print(wait_for(lambda: metric(result, "counters", "42 True"), "offload")[0].key.metric.name)
        result.cancel()
        result.wait_until_finish()
        """,
        *["--streaming", "--local_cloud", "--sponge_slots=1", "--max_functions=1"],
        "--extra_package=answer-1-py3-none-any.whl",
    )
    assert output.strip() == "42 True"
    assert script.leftovers() == []


def doctor(*flags):
    return subprocess.run([find_program(), "doctor", *flags], capture_output=True, text=True)


def test_the_doctor_names_what_is_wrong(cloud):
    healthy = doctor(f"--local-cloud={cloud.address}")
    assert healthy.returncode == 0, healthy.stdout
    assert f"Beam {beam.__version__}" in healthy.stdout and "dials" in healthy.stdout

    cloud.call("PUT", "faults", {"unavailable": True})
    assert doctor(f"--local-cloud={cloud.address}").returncode == 1
    assert "--lambda-function" in doctor().stderr


def test_the_doctor_says_what_a_function_can_reach(cloud):
    with socket.create_server(("127.0.0.1", 0)) as database:
        address = f"127.0.0.1:{database.getsockname()[1]}"
        found = doctor(
            f"--local-cloud={cloud.address}", f"--reach={address}", "--reach=127.0.0.1:1"
        )
    assert found.returncode == 1 and f"It reaches {address}." in found.stdout
    assert "It cannot reach 127.0.0.1:1" in found.stdout


@pytest.mark.conformance
def test_a_pool_that_the_quota_keeps_short_counts_as_warm(tmp_path):
    with Cloud("--concurrency=1") as cloud:
        run, source = overloaded(cloud, tmp_path, count=10)
        run.wait_until_it_says("1 function is warm.")
        source.begin()
        assert results(run) == list(range(10))


def test_the_doctor_finds_that_a_function_cannot_reach_the_service():
    with Cloud("--bandwidth-mbps=0") as cloud:
        # Nothing there speaks TLS.
        wrong = ["--function-listen=127.0.0.1:0", f"--function-address={cloud.address}"]
        misled = doctor(f"--local-cloud={cloud.address}", *wrong)
        assert misled.returncode == 1
        assert "cannot reach the service" in misled.stdout and "security group" in misled.stdout
