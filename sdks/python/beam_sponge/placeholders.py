"""Carries native transforms through Interactive Beam.

That copies a pipeline by turning it into its proto and back, and only Python's own steps survive
the way back. So there a native transform is one step that holds nothing but its settings, a
*placeholder*, and `SpongeRunner` has it expanded again just before the job is submitted.
"""

import sys
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_expansion_api_pb2 as expansion_api
from apache_beam.portability.api import beam_runner_api_pb2 as runner_api
from apache_beam.transforms.external import ExternalTransform

# Every notebook has loaded it. It needs packages that Beam does not bring, so we never import it.
INTERACTIVE_BEAM = "apache_beam.runners.interactive.interactive_environment"
_URN = "sponge:transform:placeholder:v1"


class Replaceable(ExternalTransform):
    """An external transform that is written as a placeholder wherever it may be copied."""

    def to_runner_api_transform(self, context: Any, full_label: str) -> Any:
        collections = [*self._inputs.values(), *self._outputs.values()]
        if not _may_be_copied(collections[0].pipeline):
            return super().to_runner_api_transform(context, full_label)
        settings = runner_api.FunctionSpec(urn=self._urn, payload=self._payload)
        collection_id = context.pcollections.get_id
        return runner_api.PTransform(
            unique_name=full_label,
            spec=runner_api.FunctionSpec(urn=_URN, payload=settings.SerializeToString()),
            inputs={tag: collection_id(each) for tag, each in self._inputs.items()},
            outputs={tag: collection_id(each) for tag, each in self._outputs.items()},
        )


def _may_be_copied(pipeline: beam.Pipeline) -> bool:
    """Only `SpongeRunner` knows placeholders, so the pipeline of another runner gets none."""
    from beam_sponge.runner import SpongeRunner

    runner = getattr(pipeline.runner, "_underlying_runner", pipeline.runner)
    return INTERACTIVE_BEAM in sys.modules and isinstance(runner, SpongeRunner)


class _Placeholder(beam.PTransform):
    """What a copy of the pipeline has."""

    def __init__(self, settings: runner_api.FunctionSpec) -> None:
        super().__init__()
        self._settings = settings

    def to_runner_api_parameter(self, _context: Any) -> tuple[str, runner_api.FunctionSpec]:
        return _URN, self._settings


beam.PTransform.register_urn(
    _URN, runner_api.FunctionSpec, lambda _transform, settings, _context: _Placeholder(settings)
)


def expand_all(pipeline: runner_api.Pipeline, options: PipelineOptions) -> None:
    """Replaces each placeholder in `pipeline` by its steps."""
    components = pipeline.components
    for id in [id for id, each in components.transforms.items() if each.spec.urn == _URN]:
        from beam_sponge.transforms import ExpansionService  # Most jobs never load Arrow's compute.

        placeholder = components.transforms[id]
        response = ExpansionService(options).Expand(
            expansion_api.ExpansionRequest(
                components=runner_api.Components(
                    pcollections=components.pcollections,
                    windowing_strategies=components.windowing_strategies,
                    coders=components.coders,
                    environments=components.environments,
                ),
                transform=runner_api.PTransform(
                    unique_name=placeholder.unique_name,
                    spec=runner_api.FunctionSpec.FromString(placeholder.spec.payload),
                    inputs=placeholder.inputs,
                ),
                namespace=f"{id}_",
                pipeline_options=options.to_runner_api(),
            )
        )
        if response.error:
            raise RuntimeError(response.error)
        _splice(pipeline, placeholder, response)


def _splice(
    pipeline: runner_api.Pipeline, placeholder: runner_api.PTransform, response: Any
) -> None:
    """The steps write to the collections of the placeholder, which the rest of the graph reads."""
    added, outputs = response.components, response.transform.outputs
    renamed = {outputs[tag]: id for tag, id in placeholder.outputs.items()}
    for step in (response.transform, *added.transforms.values()):
        for collections in (step.inputs, step.outputs):
            collections.update({tag: renamed.get(id, id) for tag, id in collections.items()})
    for id in renamed:
        del added.pcollections[id]
    placeholder.CopyFrom(response.transform)
    pipeline.components.MergeFrom(added)
    pipeline.requirements.extend(sorted(set(response.requirements) - set(pipeline.requirements)))
