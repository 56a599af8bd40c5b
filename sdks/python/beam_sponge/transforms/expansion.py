"""Has a Sponge service expand a transform."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_expansion_api_pb2 as expansion_api
from apache_beam.portability.api import beam_expansion_api_pb2_grpc as expansion_api_grpc
from apache_beam.transforms.external import ExplicitSchemaTransformPayloadBuilder
from apache_beam.typehints import native_type_compatibility

from beam_sponge.connection import connect
from beam_sponge.options import SpongeOptions
from beam_sponge.placeholders import Replaceable
from beam_sponge.program import find_program
from beam_sponge.service import PrivateService
from beam_sponge.transforms.field_names import rename_fields


class ExpansionService:
    """The service at the ``--job_endpoint`` of `options`, or else a private one for each call.

    Beam's own ``ReadFromKafka`` and ``WriteToKafka`` take it as their ``expansion_service``.
    """

    def __init__(self, options: PipelineOptions | None = None) -> None:
        self._options = options or PipelineOptions([])
        # Those of the transform that it has last expanded.
        self.annotations: Mapping[str, bytes] = {}

    def Expand(self, request: expansion_api.ExpansionRequest) -> Any:
        with self._stub() as stub:
            response = stub.Expand(request)
        self.annotations = response.transform.annotations
        rename_fields(response.components)
        return response

    def DiscoverSchemaTransform(self, request: expansion_api.DiscoverSchemaTransformRequest) -> Any:
        with self._stub() as stub:
            return stub.DiscoverSchemaTransform(request)

    def transform(self, name: str, **settings: Any) -> beam.PTransform:
        identifier = f"beam:schematransform:sponge:{name}:v1"
        has_endpoint = self._options.view_as(PortableOptions).job_endpoint
        offered = _discover(self) if has_endpoint else _offered_by(find_program())
        if identifier not in offered.schema_transform_configs:
            raise RuntimeError(offered.error or f"The service has no transform {identifier}.")
        schema = offered.schema_transform_configs[identifier].config_schema
        for field in schema.fields:
            value = settings.get(field.name)
            if field.type.HasField("array_type") and value is not None:
                settings[field.name] = [value] if isinstance(value, str) else list(value)
        payload = ExplicitSchemaTransformPayloadBuilder(identifier, schema, **settings)
        return Replaceable(common_urns.schematransform_based_expand.urn, payload, self)

    @contextlib.contextmanager
    def _stub(self) -> Iterator[Any]:
        endpoint = self._options.view_as(PortableOptions).job_endpoint
        credentials = self._options.view_as(SpongeOptions) if endpoint else None
        with contextlib.ExitStack() as resources:
            if not endpoint:
                endpoint = resources.enter_context(contextlib.closing(PrivateService())).endpoint
            channel = resources.enter_context(connect(endpoint, credentials))
            try:
                yield expansion_api_grpc.ExpansionServiceStub(channel)
            except grpc.RpcError as error:
                raise RuntimeError(
                    f"The service at {endpoint} expands nothing: {error.details()}"
                ) from None


def _discover(service: ExpansionService) -> Any:
    return service.DiscoverSchemaTransform(expansion_api.DiscoverSchemaTransformRequest())


@functools.cache
def _offered_by(_program: str) -> Any:
    """Saves starting a private service twice for each transform."""
    return _discover(ExpansionService())


@dataclasses.dataclass(eq=False, repr=False)
class Native(beam.PTransform):
    """A schema transform whose settings are the fields of its class."""

    NAME: ClassVar[str]

    def __post_init__(self) -> None:
        super().__init__()

    def expand(self, inputs: Any) -> Any:
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        # The service may have another working directory.
        if "path" in settings and "://" not in (path := os.fspath(settings["path"])):
            settings["path"] = os.path.join(os.getcwd(), os.path.expanduser(path))
        _, tagged = self._extract_input_pvalues(inputs)
        for rows in tagged.values():
            encode_as_rows(rows)
        service = ExpansionService(next(iter(tagged.values()), inputs).pipeline.options)
        return inputs | "Native" >> service.transform(self.NAME, **settings)


def encode_as_rows(rows: beam.PCollection) -> None:
    """Beam pickles a named tuple, unless it is told otherwise."""
    if native_type_compatibility.match_is_named_tuple(rows.element_type):
        beam.coders.registry.register_coder(rows.element_type, beam.coders.RowCoder)
