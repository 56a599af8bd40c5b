"""Rows whose schemas change their encoding: static ones, as tuples are, and reordered ones."""
# ruff: noqa: UP045  (Beam takes `X | None` for Any.)

import uuid
from typing import NamedTuple, Optional

import apache_beam as beam
import pytest
from apache_beam.portability.api import schema_pb2
from apache_beam.typehints import schemas

from beam_sponge import transforms as native
from kit.rows import expect

needs_tuples = pytest.mark.skipif(
    not hasattr(schemas, "FixedTupleLogicalType"), reason="this Beam has no type for tuples"
)


def row_type(fields, positions=(), options=None):
    schema = schemas.named_fields_to_schema(fields, str(uuid.uuid4()), options)
    schema = schema_pb2.Schema.FromString(schema.SerializeToString())
    schema.id = str(uuid.uuid4())
    schema.encoding_positions_set = bool(positions)
    for field, position in zip(schema.fields, positions, strict=False):
        field.encoding_position = position
    return schemas.named_tuple_from_schema(schema)


def created(pipeline, label, kind, rows):
    return pipeline | label >> beam.Create([kind(*row) for row in rows]).with_output_types(kind)


def test_static_and_reordered_rows_pass_a_shuffle(sponge):
    fields = [("id", int), ("name", str)]
    static = row_type(fields, options=[("beam:option:row:static_encoding", True)])
    reordered = row_type([("id", Optional[int]), ("name", str)], positions=(1, 0))
    cases = {
        "Static": (static, [(5, "ash"), (0, "")]),
        "Moved": (reordered, [(None, "a"), (1, "")]),
    }
    with sponge.pipeline() as p:
        for label, (kind, rows) in cases.items():
            keyed = beam.Map(lambda row: ("key", row)).with_output_types(tuple[str, kind])
            groups = created(p, label, kind, rows) | f"Key{label}" >> keyed
            groups |= f"Group{label}" >> beam.GroupByKey()
            expect(groups | f"Rows{label}" >> beam.FlatMap(lambda it: it[1]), rows, f"Check{label}")


def test_native_transforms_follow_encoding_positions_or_refuse_them(sponge):
    with sponge.pipeline() as p:
        plain = row_type([("id", int), ("name", str)], positions=(1, 0))
        rows = created(p, "Plain", plain, [(5, "ash")])
        expect(rows | native.Functor(["id", "name"]), [(5, "ash")])
    nullable = row_type([("id", Optional[int]), ("name", str)], positions=(1, 0))
    with pytest.raises(Exception, match='"id" is nullable and has an encoding position'):
        created(sponge.pipeline(), "Nullable", nullable, [(None, "ash")]) | native.Functor("id")


class Trip(NamedTuple):
    id: int
    start: tuple[int, str]
    stops: list[tuple[float, tuple[int, int]]]
    end: Optional[tuple[int, Optional[str]]]
    legs: tuple[int, ...]


@needs_tuples
def test_tuples_pass_native_transforms(sponge):
    trips = [Trip(1, (2, "a"), [(0.5, (0, 1))], (3, None), (1, 2)), Trip(2, (0, ""), [], None, ())]
    with sponge.pipeline() as p:
        rows = created(p, "Trips", Trip, trips)
        expect(rows | native.Sql("SELECT * FROM PCOLLECTION ORDER BY id"), trips, "Whole")
        parts = rows | native.Functor(["start['f0'] AS n", "start['f1'] AS name"])
        expect(parts, [(2, "a"), (0, "")], "Parts")
