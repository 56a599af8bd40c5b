"""The stand-in for Lambda, and a service that offloads to it."""

import contextlib
import json
import urllib.request

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from kit.jobs import Run
from kit.programs import server


def call(address, method, route, body=None):
    """One of the stand-in's own routes."""
    request = urllib.request.Request(
        f"http://{address}/sponge/{route}",
        data=None if body is None else json.dumps(body).encode(),
        headers={"Content-Type": "application/json"},
        method=method,
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.loads(reply.read() or "null")


class Cloud(contextlib.ExitStack):
    """`local-cloud`, and a service of one slot that offloads to it."""

    def __init__(self, *flags, function_env=None):
        super().__init__()
        self.address = self.enter_context(server("local-cloud", *flags, env=function_env))
        serve = server("serve", "--slots=1", f"--local-cloud={self.address}")
        self.endpoint = self.enter_context(serve)

    def call(self, method, route, body=None):
        return call(self.address, method, route, body)

    def open_invocations(self):
        return sum(each["end"] is None for each in self.call("GET", "invocations"))

    def batch(self, *flags):
        ours = ["--runner=beam_sponge.SpongeRunner", f"--job_endpoint={self.endpoint}"]
        return beam.Pipeline(options=PipelineOptions([*ours, *flags]))

    def pipeline(self, *flags):
        return self.batch("--streaming", "--warm_functions=2", "--max_functions=3", *flags)

    def run(self, pipeline):
        return Run(pipeline, self.endpoint)

    def start(self, pipeline, source):
        """Runs a stream, whose source begins once the pool is warm."""
        run = self.run(pipeline)
        run.wait_until_it_says("warm.")
        source.begin()
        return run
