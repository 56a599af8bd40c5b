"""Runs the function under AWS's runtime interface emulator. Run by `tests/aws/run`."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import urllib.request

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from kit.jobs import Run
from kit.outputs import Collect, results
from kit.programs import free_port, server
from kit.sources import Burst
from kit.waiting import wait_for

PROGRAM = os.environ["SPONGE_BIN"]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def emulated(emulator):
    """Gives the URL of its Invoke API. Without these flags it would listen on every interface."""
    port = free_port()
    flags = [
        f"--runtime-interface-emulator-address=127.0.0.1:{port}",
        f"--runtime-api-address=127.0.0.1:{free_port()}",
    ]
    env = {**os.environ, "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "1769"}
    with subprocess.Popen([emulator, *flags, PROGRAM, "function"], env=env) as process:
        try:
            wait_for(lambda: listens(port), "the emulator")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def cloud_flags(url):
    return [
        "--lambda-function=function",
        f"--lambda-endpoint={url}",
        "--function-listen=127.0.0.1:0",
    ]


def orders(url):
    """It answers an order, reports a bad one as an error, and then still answers."""

    def invoke(payload):
        route = f"{url}/2015-03-31/functions/function/invocations"
        with urllib.request.urlopen(route, json.dumps(payload).encode()) as answer:
            return json.load(answer)

    image = invoke({"version": 2, "order": "describe"})
    assert (image["memory_mb"], image["python"]["beam"]) == (1769, beam.__version__)
    assert "version 7" in invoke({"version": 7})["errorMessage"]
    assert invoke({"version": 2, "order": "describe"}) == image


def doctor(url):
    """It dials the service. The emulator serves none of the doctor's other requests."""
    done = subprocess.run([PROGRAM, "doctor", *cloud_flags(url)], capture_output=True, text=True)
    print(done.stdout, done.stderr)
    assert "over TLS" in done.stdout and "does not serve GetFunctionConfiguration" in done.stdout


def job(url):
    """A job offloads to it. The emulator runs one invocation at a time."""
    with (
        server("serve", "--slots=1", *cloud_flags(url)) as endpoint,
        tempfile.TemporaryDirectory() as folder,
    ):
        flags = ["--runner=beam_sponge.SpongeRunner", f"--job_endpoint={endpoint}", "--streaming"]
        pipeline = beam.Pipeline(options=PipelineOptions([*flags, "--max_functions=1"]))
        source = Burst(folder, 500, 200, cost=0.012)
        pipeline | source.read() | beam.ParDo(Collect())
        run = Run(pipeline, endpoint)
        run.wait_until_it_says("1 function is warm.")
        source.begin()
        assert results(run) == list(range(500))
        assert run.count("read_away") > 0


if __name__ == "__main__":
    with emulated(sys.argv[2]) as address:
        {"orders": orders, "doctor": doctor, "job": job}[sys.argv[1]](address)
