"""Pipelines that the service turns away at Prepare."""

import apache_beam as beam
import grpc
import pytest
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_job_api_pb2 as job_api
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.environments import ExternalEnvironment

from beam_sponge import JobError


class Primitive(beam.PTransform):
    """A transform that is nothing but a URN, which a runner has to know."""

    def __init__(self, urn):
        self._urn = urn

    def expand(self, source):
        return beam.PCollection(source.pipeline, element_type=bytes)

    def get_windowing(self, inputs):
        return beam.Windowing(beam.window.GlobalWindows())

    def to_runner_api_parameter(self, context):
        return self._urn, None


def refusal(sponge, proto):
    with pytest.raises(grpc.RpcError) as raised:
        sponge.jobs.Prepare(job_api.PrepareJobRequest(job_name="refused", pipeline=proto))
    return raised.value


def to_proto(sponge, pipeline):
    return pipeline.to_runner_api(default_environment=ExternalEnvironment(sponge.endpoint))


def test_every_reason_is_given_at_once(sponge):
    pipeline = sponge.pipeline("--streaming")
    pipeline | "ReadOrders" >> Primitive(common_urns.composites.PUBSUB_READ.urn)
    pipeline | "ReadMinds" >> Primitive("example:transform:read_minds:v1")
    proto = to_proto(sponge, pipeline)
    proto.requirements.append("example:requirement:time_travel:v1")
    for transform in proto.components.transforms.values():
        transform.environment_id = ""
    reasons = refusal(sponge, proto).details()
    for part in ("ReadOrders", "pubsub_read", "ReadMinds", "read_minds", "time_travel"):
        assert part in reasons


def test_the_runner_raises_a_refusal(sponge):
    pipeline = sponge.pipeline("--streaming")
    pipeline | "ReadOrders" >> Primitive(common_urns.composites.PUBSUB_READ.urn)
    with pytest.raises(JobError, match=r"(?s)refused.*ReadOrders"):
        pipeline.run()


def named(components, name):
    return next(each for each in components.transforms.values() if each.unique_name == name)


def only(mapping):
    (item,) = mapping.items()
    return item


def dangling_input(components):
    inputs = named(components, "Second").inputs
    inputs[only(inputs)[0]] = "nowhere"


def dangling_subtransform(components):
    named(components, "Create").subtransforms.append("nowhere")


def dangling_environment(components):
    named(components, "Second").environment_id = "nowhere"


def dangling_windowing(components):
    output = only(named(components, "First").outputs)[1]
    components.pcollections[output].windowing_strategy_id = "nowhere"


def missing_coder(components):
    output = only(named(components, "First").outputs)[1]
    components.pcollections[output].coder_id = "nowhere"


def coder_inside_itself(components):
    output = only(named(components, "First").outputs)[1]
    components.pcollections[output].coder_id = "loop"
    components.coders["loop"].spec.urn = common_urns.coders.ITERABLE.urn
    components.coders["loop"].component_coder_ids.append("loop")


def cycle(components):
    inputs = named(components, "First").inputs
    inputs[only(inputs)[0]] = only(named(components, "Second").outputs)[1]


def garbled_payload(components):
    named(components, "Second").spec.payload = b"\xff\xff\xff"


@pytest.mark.parametrize(
    ("damage", "mention"),
    [
        (dangling_input, "nowhere"),
        (dangling_subtransform, "nowhere"),
        (dangling_environment, "nowhere"),
        (dangling_windowing, "nowhere"),
        (missing_coder, "nowhere"),
        (coder_inside_itself, "loop"),
        (cycle, "cycle"),
        (garbled_payload, "Second"),
    ],
)
def test_a_malformed_pipeline_is_invalid_and_harms_no_other_job(sponge, journal, damage, mention):
    bystander = sponge.pipeline()
    waited = bystander | beam.Create(["go"]) | beam.Map(lambda word: journal.wait_for(word) or word)
    assert_that(waited, equal_to(["go"]))
    running = bystander.run()

    pipeline = sponge.pipeline()
    pipeline | beam.Create([1]) | "First" >> beam.Map(bytes) | "Second" >> beam.Map(bytes)
    proto = to_proto(sponge, pipeline)
    damage(proto.components)
    try:
        error = refusal(sponge, proto)
    finally:
        journal.write("go")
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert mention in error.details()
    assert running.wait_until_finish() == "DONE"


def test_a_request_with_no_pipeline_is_invalid(sponge):
    assert refusal(sponge, None).code() == grpc.StatusCode.INVALID_ARGUMENT
