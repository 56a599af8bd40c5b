"""What the other users of the machine can reach. Only root can be another user, so others skip."""

import contextlib
import os
import stat
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import Future, ThreadPoolExecutor

import apache_beam as beam
import grpc
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_fn_api_pb2 as fn_api
from apache_beam.portability.api import beam_fn_api_pb2_grpc as fn_api_grpc
from apache_beam.portability.api import beam_provision_api_pb2 as provision_api
from apache_beam.portability.api import beam_provision_api_pb2_grpc as provision_api_grpc
from apache_beam.portability.api import beam_runner_api_pb2 as runner_api
from apache_beam.testing.util import assert_that, equal_to
from grpc_health.v1 import health_pb2, health_pb2_grpc

from beam_sponge import JobError, pool
from beam_sponge.program import find_program
from kit.operations import Operated
from kit.programs import program, server
from kit.waiting import PATIENCE, wait_for

# Users that need no account.
ALICE, BOB = 54321, 54322
DENIED = 4

# As `ssh -L` does for its user. It starts as root, since others may be unable to read Python.
_FORWARDER = """
import encodings.idna, os, socket, sys, threading

def copy(source, target):
    try:
        while data := source.recv(1 << 16):
            target.sendall(data)
    finally:
        target.shutdown(socket.SHUT_WR)

os.setuid(int(sys.argv[1]))
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
while True:
    near = listener.accept()[0]
    far = socket.create_connection(("127.0.0.1", int(sys.argv[2])))
    for ends in ((near, far), (far, near)):
        threading.Thread(target=copy, args=ends).start()
"""


def _can_change_user():
    with contextlib.suppress(OSError):
        return subprocess.run(["/bin/true"], user=ALICE, cwd="/").returncode == 0
    return False


needs_root = pytest.mark.skipif(not _can_change_user(), reason="needs to run as other users")


@contextlib.contextmanager
def through(user, address):
    """An address at which `user` listens, and passes connections on to `address`."""
    command = [sys.executable, "-Sc", _FORWARDER, str(user), address.rpartition(":")[2]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as forwarder:
        try:
            yield f"127.0.0.1:{int(forwarder.stdout.readline())}"
        finally:
            forwarder.kill()


def start_as(user, *arguments):
    """Through a descriptor, since the program's folder may be closed to that user."""
    with open(find_program(), "rb") as file:
        return subprocess.Popen(
            [f"/proc/self/fd/{file.fileno()}", *arguments],
            pass_fds=[file.fileno()],
            user=user,
            cwd="/",
            env={"SPONGE_PROFILES": "off"},
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )


def list_jobs(user, endpoint, *flags):
    """The exit status and the errors of the command."""
    command = start_as(user, "jobs", "list", f"--endpoint={endpoint}", *flags)
    errors = command.communicate(timeout=PATIENCE)[1]
    return command.returncode, errors


def fetch(user, address, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with through(user, address) as forwarded:
        try:
            reply = opener.open(f"http://{forwarded}{path}")
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, reply.read().decode()


def run_squares(*flags):
    with beam.Pipeline(options=PipelineOptions([*flags, "--environment_type=LOOPBACK"])) as p:
        assert_that(p | beam.Create([2, 3]) | beam.Map(lambda n: n * n), equal_to([4, 9]))


@pytest.fixture(scope="module")
def welcomes_bob(tmp_path_factory):
    with Operated(tmp_path_factory.mktemp("service"), f"--allow-user={BOB}") as service:
        yield service


@needs_root
def test_a_private_service_refuses_another_user_and_says_why(sponge):
    with through(ALICE, sponge.endpoint) as endpoint:
        with pytest.raises(
            JobError, match=f"PERMISSION_DENIED.*user {ALICE}.*--allow-user={ALICE}"
        ):
            run_squares("--runner=beam_sponge.SpongeRunner", f"--job_endpoint={endpoint}")
        with grpc.insecure_channel(endpoint) as channel:
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING


@needs_root
def test_a_service_of_an_ordinary_user_admits_that_user_and_root():
    flags = ["--listen=127.0.0.1:0", "--ui=off", "--log-level=error", "--exit-with-stdin"]
    with start_as(ALICE, "serve", *flags) as service:
        endpoint = service.stdout.readline().removeprefix("Listening on ").strip()
        assert list_jobs(ALICE, endpoint) == (0, "")
        assert list_jobs(BOB, endpoint)[0] == DENIED
        run_squares("--runner=beam_sponge.SpongeRunner", f"--job_endpoint={endpoint}")
        service.communicate()


@needs_root
def test_the_flag_admits_its_user_and_no_other(welcomes_bob):
    assert list_jobs(BOB, welcomes_bob.endpoint) == (0, "")
    status, errors = list_jobs(ALICE, welcomes_bob.endpoint)
    assert status == DENIED and f"--allow-user={ALICE}" in errors
    for path in ("/metrics", "/api/jobs"):
        assert fetch(BOB, welcomes_bob.page, path)[0] == 200
        status, text = fetch(ALICE, welcomes_bob.page, path)
        assert status == 403 and f"--allow-user={ALICE}" in text
    with server("serve", "--ui=off", env={"SPONGE_ALLOW_USER": "*"}) as endpoint:
        assert list_jobs(ALICE, endpoint) == (0, "")
    assert 'no user "nobdy"' in program("tunnel", "--allow-user=nobdy").stderr


@needs_root
def test_a_token_admits_any_user_but_a_tunnel_lends_it_to_none(tmp_path):
    token = f"--token-file={tmp_path}/token"
    with server("serve", "--ui=off", token) as endpoint:
        with through(ALICE, endpoint) as forwarded:
            assert program("jobs", "list", f"--endpoint={forwarded}", token).returncode == 0
        with server("tunnel", f"--endpoint={endpoint}", token, f"--allow-user={BOB}") as tunnel:
            assert list_jobs(BOB, tunnel) == (0, "")
            status, errors = list_jobs(ALICE, tunnel)
            assert status == DENIED and f"--allow-user={ALICE}" in errors


@needs_root
def test_the_local_cloud_refuses_another_user():
    with server("local-cloud") as address:
        assert fetch(0, address, "/sponge/invocations")[0] == 200
        status, text = fetch(ALICE, address, "/sponge/invocations")
        assert status == 403 and f"--allow-user={ALICE}" in text


class SlowPool(fn_api_grpc.BeamFnExternalWorkerPoolServicer):
    """Its workers never connect, so their ids stay good."""

    def __init__(self):
        self.asked = Future()
        self.stopped = []

    def StartWorker(self, request, context):
        if not self.asked.done():
            self.asked.set_result(request)
        return fn_api.StartWorkerResponse()

    def StopWorker(self, request, context):
        self.stopped.append(request.worker_id)
        return fn_api.StopWorkerResponse()


@needs_root
def test_a_workers_id_opens_the_fn_api_only_to_the_user_of_its_pool(sponge, caplog):
    def provision(user):
        with (
            through(user, asked.provision_endpoint.url) as address,
            grpc.insecure_channel(address) as channel,
        ):
            ask = provision_api_grpc.ProvisionServiceStub(channel).GetProvisionInfo
            request = provision_api.GetProvisionInfoRequest()
            return str(ask(request, metadata=[("worker_id", asked.worker_id)]))

    slow, pool_server = SlowPool(), grpc.server(ThreadPoolExecutor(2))
    fn_api_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(slow, pool_server)
    port = pool_server.add_insecure_port("127.0.0.1:0")
    pool_server.start()
    with through(BOB, f"127.0.0.1:{port}") as bobs_pool:
        external = ["--environment_type=EXTERNAL", f"--environment_config={bobs_pool}"]
        pipeline = sponge.pipeline(*external, "--db_password=hunter22")
        pipeline | beam.Impulse() | beam.Map(len)
        result = pipeline.run()
        asked = slow.asked.result(PATIENCE)
        with pytest.raises(grpc.RpcError):
            provision(ALICE)
        wait_for(lambda: f"--allow-user={ALICE}" in caplog.text, "the job's warning")
        assert "hunter22" in provision(BOB)
        result.cancel()
    pool_server.stop(None)


def test_a_pool_serves_only_the_holder_of_its_secret():
    slow = SlowPool()
    apart = [("grpc.use_local_subchannel_pool", 1)]
    with (
        pool.serve(slow) as payload,
        grpc.insecure_channel(payload.endpoint.url, apart) as ours,
        grpc.insecure_channel(payload.endpoint.url, apart) as theirs,
    ):
        service, stranger = map(fn_api_grpc.BeamFnExternalWorkerPoolStub, (ours, theirs))
        for params in ({}, {pool.SECRET_PARAM: "geheimnis-ß"}, {"priority": "low"}):
            with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
                stranger.StartWorker(fn_api.StartWorkerRequest(worker_id="w", params=params))
        assert not slow.asked.done()

        service.StartWorker(fn_api.StartWorkerRequest(worker_id="w", params=payload.params))
        with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
            stranger.StopWorker(fn_api.StopWorkerRequest(worker_id="w"))
        service.StopWorker(fn_api.StopWorkerRequest(worker_id="w"))
        assert slow.stopped == ["w"]


def test_a_saved_pipeline_does_not_open_the_pool(sponge, tmp_path):
    run_squares(*sponge.flags(), f"--save_pipeline={tmp_path}/saved")
    saved = runner_api.Pipeline.FromString((tmp_path / "saved").read_bytes())
    (environment,) = saved.components.environments.values()
    payload = runner_api.ExternalPayload.FromString(environment.payload)
    assert payload.endpoint.url and "sponge_secret" not in payload.params


def test_the_folders_of_a_service_are_its_users_alone(tmp_path):
    temporary, data = tmp_path / "temporary", tmp_path / "data"
    temporary.mkdir()
    env = {"TMPDIR": str(temporary)}
    umask = os.umask(0)
    try:
        with (
            server("serve", "--ui=off", "--local-cloud", env=env),
            server("serve", "--ui=off", f"--data-dir={data}", env=env),
        ):
            made = [*temporary.iterdir(), data, *data.iterdir()]
            modes = {path: stat.S_IMODE(path.stat().st_mode) for path in made}
    finally:
        os.umask(umask)
    assert len(modes) >= 4 and set(modes.values()) == {0o700}, modes
