"""Transforms that Sponge runs itself, on Arrow columns. docs/transforms.md describes them."""

from beam_sponge.transforms.batches import MapBatches
from beam_sponge.transforms.expansion import ExpansionService
from beam_sponge.transforms.io import (
    ReadAvro,
    ReadCsv,
    ReadJson,
    ReadKafka,
    ReadKinesis,
    ReadParquet,
    ReadSocket,
    WriteFiles,
    WriteKafka,
    WriteKinesis,
)
from beam_sponge.transforms.operators import (
    Aggregate,
    Barrier,
    Delay,
    Functor,
    Join,
    Punctor,
    ScaleJoin,
    Sort,
    Split,
    Sql,
)
from beam_sponge.transforms.rows import ToRows

__all__ = [
    "Aggregate",
    "Barrier",
    "Delay",
    "ExpansionService",
    "Functor",
    "Join",
    "MapBatches",
    "Punctor",
    "ReadAvro",
    "ReadCsv",
    "ReadJson",
    "ReadKafka",
    "ReadKinesis",
    "ReadParquet",
    "ReadSocket",
    "ScaleJoin",
    "Sort",
    "Split",
    "Sql",
    "ToRows",
    "WriteFiles",
    "WriteKafka",
    "WriteKinesis",
]
