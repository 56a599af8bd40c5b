"""The ways in which the service starts SDK workers. No test here finds a real Docker engine."""

import sys

import apache_beam as beam
import psutil
import pytest
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import environments

from beam_sponge.program import find_program
from kit.programs import executable, process_flags
from kit.services import Service
from kit.waiting import wait_for

IMAGE = "example.invalid/sdk:1"


def add_squares(pipeline):
    assert_that(pipeline | beam.Create([1, 2, 3]) | beam.Map(lambda n: n * n), equal_to([1, 4, 9]))
    return pipeline


def failure(pipeline):
    with pytest.raises(Exception) as raised:
        add_squares(pipeline).run().wait_until_finish()
    return str(raised.value)


def run_in(environment, service):
    options = service.stock_options()
    proto = add_squares(beam.Pipeline(options=options)).to_runner_api(
        default_environment=environment
    )
    return PortableRunner().run_portable_pipeline(proto, options).wait_until_finish()


@pytest.fixture
def bin_folder(tmp_path):
    (tmp_path / "bin").mkdir()
    return tmp_path / "bin"


@pytest.fixture
def isolated(bin_folder):
    """A service that finds only the programs in `bin_folder`."""
    with Service(slots=1, env={"PATH": str(bin_folder)}) as service:
        yield service


@pytest.mark.parametrize("client_installed", [False, True])
def test_the_stock_default_with_no_docker_engine_names_the_fix(
    isolated, bin_folder, client_installed
):
    if client_installed:
        executable(
            bin_folder / "docker",
            "#!/bin/sh\necho 'Cannot connect to the Docker daemon' >&2\nexit 1\n",
        )
    # Waiting for the time-out would outlast the test.
    message = failure(isolated.stock_pipeline("--sdk_start_timeout=3600"))
    assert "docker" in message.lower()
    assert "--environment_type=LOOPBACK" in message


def test_the_docker_command(isolated, bin_folder, journal, tmp_path):
    # In place of the image's own boot program, this engine runs ours.
    executable(
        bin_folder / "docker",
        f"""
        #!{sys.executable}
        import json, subprocess, sys
        arguments = sys.argv[1:]
        with open({str(tmp_path / "journal")!r}, "a") as journal:
            journal.write(json.dumps(arguments) + "\\n")
        if arguments[0] == "run":
            boot = [{find_program()!r}, *arguments[arguments.index({IMAGE!r}) + 1 :]]
            sys.exit(subprocess.call([*boot, "--semi_persist_dir={tmp_path / "container"}"]))
        """,
    )
    pipeline = isolated.stock_pipeline("--environment_type=DOCKER", f"--environment_config={IMAGE}")
    assert add_squares(pipeline).run().wait_until_finish() == "DONE"

    (run,) = (command for command in journal.read() if command[0] == "run")
    image = run.index(IMAGE)
    assert "--network=host" in run[:image]
    # Beam's images learn the other endpoints from this one.
    assert {flag.partition("=")[0] for flag in run[image + 1 :]} >= {"--id", "--provision_endpoint"}


def test_any_of_passes_over_what_cannot_start(isolated):
    capabilities = environments.python_sdk_capabilities()
    choices = [
        environments.DockerEnvironment(IMAGE, capabilities=capabilities),
        environments.ProcessEnvironment(find_program(), capabilities=capabilities),
    ]
    assert run_in(environments.AnyOfEnvironment(choices), isolated) == "DONE"


def test_the_default_environment_is_the_service_s_own_python(isolated):
    capabilities = environments.python_sdk_capabilities()
    assert run_in(environments.DefaultEnvironment(capabilities=capabilities), isolated) == "DONE"


def test_a_process_gets_its_variables_and_ends_with_the_job(sponge, journal):
    def report(_):
        process = psutil.Process()
        journal.write([process.pid, process.environ()["FLAVOUR"]])

    flags = [*process_flags(find_program()), "--environment_options=process_variables=FLAVOUR=mint"]
    with sponge.stock_pipeline(*flags) as p:
        p | beam.Create([0]) | beam.Map(report)
    ((pid, flavour),) = journal.read()
    assert flavour == "mint"
    wait_for(lambda: not psutil.pid_exists(pid), "the SDK process to end")


def test_an_sdk_that_never_connects_times_out(sponge, journal, tmp_path):
    mute = executable(
        tmp_path / "mute", f'#!/bin/sh\necho $$ >>"{tmp_path / "journal"}"\nexec sleep 600\n'
    )
    message = failure(sponge.stock_pipeline(*process_flags(mute), "--sdk_start_timeout=1"))
    for part in ("connect", "check", "sdk_start_timeout"):
        assert part in message.lower()
    assert journal.read()
    wait_for(lambda: not any(map(psutil.pid_exists, journal.read())), "the processes to end")


@pytest.mark.parametrize("exists", [False, True])
def test_a_command_that_cannot_run_is_named(sponge, tmp_path, exists):
    command = tmp_path / "broken-boot"
    if exists:
        executable(command, "#!/bin/sh\nexit 3\n")
    flags = [*process_flags(command), "--sdk_start_timeout=3600"]
    assert "broken-boot" in failure(sponge.stock_pipeline(*flags))
