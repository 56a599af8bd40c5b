"""TLS, tokens, the Fn API's guard, the page's guard, and secrets in options."""

import logging
import stat

import apache_beam as beam
import grpc
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_artifact_api_pb2 as artifact_api
from apache_beam.portability.api import beam_artifact_api_pb2_grpc as artifact_api_grpc
from apache_beam.portability.api import beam_fn_api_pb2 as fn_api
from apache_beam.portability.api import beam_fn_api_pb2_grpc as fn_api_grpc
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.portability.api import beam_job_api_pb2_grpc as job_api_grpc
from apache_beam.portability.api import beam_provision_api_pb2 as provision_api
from apache_beam.portability.api import beam_provision_api_pb2_grpc as provision_api_grpc
from apache_beam.testing.util import assert_that, equal_to
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from beam_sponge import JobError
from beam_sponge.connection import connect
from beam_sponge.options import SpongeOptions
from beam_sponge.program import find_program
from kit.certificates import certify
from kit.operations import Operated, hang
from kit.programs import process_flags, program, server
from kit.waiting import wait_for


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with Operated(tmp_path_factory.mktemp("secure"), is_secure=True) as service:
        yield service


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with Operated(tmp_path_factory.mktemp("plain")) as service:
        yield service


def code_of(call):
    with pytest.raises(grpc.RpcError) as raised:
        call()
    return raised.value.code()


def squares(pipeline):
    assert_that(pipeline | beam.Create([2, 3]) | beam.Map(lambda n: n * n), equal_to([4, 9]))


def test_the_runner_and_the_commands_speak_tls_and_tokens(secure):
    with secure.pipeline("--job_name=guarded", environment=process_flags(find_program())) as p:
        squares(p)
    assert secure.json("jobs", "show", "guarded")["state"] == "DONE"
    assert stat.S_IMODE(secure.token_file.stat().st_mode) == 0o600
    assert secure.token not in secure.log.read_text() + str(secure.json("jobs", "show", "guarded"))


def test_a_wrong_token_or_certificate_is_refused(secure, tmp_path):
    (tmp_path / "token").write_text("0123456789abcdef")
    stranger, _ = certify(tmp_path)
    for flag, mention in [
        (f"--sponge_token_file={tmp_path / 'token'}", "UNAUTHENTICATED.*--sponge_token_file"),
        (f"--sponge_ca_file={stranger}", "No job service answers"),
    ]:
        pipeline = secure.pipeline(flag)
        pipeline | beam.Impulse()
        with pytest.raises(JobError, match=mention):
            pipeline.run()
    workers = ["workers", f"--endpoint={secure.endpoint}"]
    assert program(*workers, f"--ca-file={secure.certificate}").returncode == 4
    assert program(*workers, f"--ca-file={stranger}").returncode == 3
    assert program(*workers).returncode == 3


def test_only_health_needs_no_token(secure):
    trusting = SpongeOptions([f"--sponge_ca_file={secure.certificate}"])
    with connect(secure.endpoint, trusting) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING
        staging = artifact_api_grpc.ArtifactStagingServiceStub(channel)
        for call in (
            lambda: job_api_grpc.JobServiceStub(channel).GetJobs(job_api.GetJobsRequest()),
            lambda: next(staging.ReverseArtifactRetrievalService(iter([]))),
            ProtoReflectionDescriptorDatabase(channel).get_services,
        ):
            assert code_of(call) == grpc.StatusCode.UNAUTHENTICATED
    for path in ("/metrics", "/api/jobs"):
        assert secure.fetch(path)[0] == 401
        assert secure.fetch(path, Authorization=f"Bearer {secure.token}")[0] == 200


def test_reflection_describes_what_is_served(plain):
    with grpc.insecure_channel(plain.endpoint) as channel:
        described = ProtoReflectionDescriptorDatabase(channel)
        services = described.get_services()
        assert "org.apache.beam.model.job_management.v1.JobService" in services
        assert all(described.FindFileContainingSymbol(name).service for name in services)


def test_a_stock_client_stages_and_runs_through_a_tunnel(secure):
    with server("tunnel", f"--endpoint={secure.endpoint}", *secure.credentials()) as tunnel:
        flags = ["--runner=PortableRunner", f"--job_endpoint={tunnel}", "--save_main_session"]
        flags += ["--sdk_location=container", "--environment_type=LOOPBACK"]
        with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
            squares(pipeline)


@pytest.mark.parametrize("flag", ["--listen", "--ui"])
def test_beyond_loopback_takes_tls_and_a_token(tmp_path, flag):
    # This address is reserved for documentation, so even an allowed service cannot listen there.
    command = ["serve", f"{flag}=192.0.2.77:0", *["--listen=127.0.0.1:0"] * (flag == "--ui")]
    certificate, key = certify(tmp_path)
    tls, token = [f"--tls-cert={certificate}", f"--tls-key={key}"], [f"--token-file={tmp_path}/t"]
    for flags in ([], tls, token):
        assert "is beyond loopback" in program(*command, *flags).stderr
    for flags in (tls + token, ["--insecure"]):
        assert "cannot listen on 192.0.2.77" in program(*command, *flags).stderr


def test_other_sites_cannot_read_or_drive_the_page(plain):
    result = plain.stream("target")
    cancel = f"/api/jobs/{result.job_id}/cancel"
    assert plain.fetch(cancel, "POST")[0] == 403
    assert plain.fetch(cancel, "GET", Sponge_Action="1")[0] == 405
    assert plain.fetch(cancel, "POST", Sponge_Action="1", Sec_Fetch_Site="same-site")[0] == 403
    assert plain.fetch(cancel, "POST", Sponge_Action="1", Host="rebound.example")[0] == 403
    assert plain.fetch("/api/jobs", Host="rebound.example")[0] == 403
    assert "access-control-allow-origin" not in plain.fetch(cancel, "OPTIONS")[2]
    assert "frame-ancestors 'none'" in plain.fetch("/")[2]["content-security-policy"]
    assert result.state in ("STARTING", "RUNNING")
    assert plain.fetch(cancel, "POST", Sponge_Action="1")[0] == 200
    assert result.wait_until_finish() == "CANCELLED"


def test_the_fn_api_serves_only_the_workers_that_the_job_started(plain, journal):
    def confess(_):
        import os

        journal.write([os.environ["WORKER_ID"], os.environ["CONTROL_API_SERVICE_DESCRIPTOR"]])
        hang(_)

    pipeline = plain.pipeline(environment=process_flags(find_program()))
    pipeline | beam.Impulse() | beam.Map(confess)
    result = pipeline.run()
    ((worker, descriptor),) = wait_for(journal.read, "the worker to start")
    with grpc.insecure_channel(descriptor.split('"')[1]) as channel:
        control = fn_api_grpc.BeamFnControlStub(channel)
        provision = provision_api_grpc.ProvisionServiceStub(channel).GetProvisionInfo
        files = artifact_api_grpc.ArtifactRetrievalServiceStub(channel).GetArtifact
        wanted = fn_api.GetProcessBundleDescriptorRequest(process_bundle_descriptor_id="function-0")
        guessed, spent = (
            {"metadata": [("worker_id", id)]} for id in (f"{result.job_id}-1", worker)
        )
        for call in (
            lambda: next(control.Control(iter([]), **guessed)),
            lambda: control.GetProcessBundleDescriptor(wanted, **guessed),
            lambda: next(fn_api_grpc.BeamFnDataStub(channel).Data(iter([]), **guessed)),
            lambda: next(fn_api_grpc.BeamFnLoggingStub(channel).Logging(iter([]), **guessed)),
            lambda: provision(provision_api.GetProvisionInfoRequest(), **guessed),
            lambda: provision(provision_api.GetProvisionInfoRequest(), **spent),
            lambda: next(files(artifact_api.GetArtifactRequest(), **spent)),
        ):
            assert code_of(call) == grpc.StatusCode.PERMISSION_DENIED
    result.cancel()


def test_secrets_in_options_reach_no_log_or_page(plain):
    secrets = ["s3cr3t-of-db", "in-the-url"]

    def blab(_):
        print("printed", secrets, flush=True)
        logging.warning("logged %s", secrets)
        raise ValueError(f"raised {secrets}")

    flags = [f"--db_password={secrets[0]}", f"--db=postgres://me:{secrets[1]}@db/shop"]
    pipeline = plain.pipeline(
        *flags, "--bundle_retries=1", environment=process_flags(find_program())
    )
    pipeline | beam.Impulse() | beam.Map(blab)
    result = pipeline.run()
    with pytest.raises(JobError, match=r"raised \['\[hidden\]', '\[hidden\]'\]"):
        result.wait_until_finish()
    with grpc.insecure_channel(plain.endpoint) as channel:
        listed = job_api_grpc.JobServiceStub(channel).GetJobs(job_api.GetJobsRequest())
    pages = [plain.fetch(f"/api/jobs/{result.job_id}{path}")[1] for path in ("", "/logs")]
    everything = "".join([*pages, str(listed), plain.log.read_text(), plain.fetch("/metrics")[1]])
    for trace in ("printed", "logged", "postgres://me:[hidden]@db/shop"):
        assert trace in everything
    assert not any(secret in everything for secret in secrets)
