"""Gives columns such as ``Order ID`` names that Python's rows, which are named tuples, can have.

The column's own name stays in an option of the field, where native transforms find it.
"""

import keyword
import uuid

from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2, schema_pb2

_COLUMN_NAME = "sponge:option:column_name:v1"


def rename_fields(components: beam_runner_api_pb2.Components) -> None:
    """Changes the row coders among `components` that need it."""
    for coder in components.coders.values():
        if coder.spec.urn == common_urns.coders.ROW.urn:
            schema = schema_pb2.Schema.FromString(coder.spec.payload)
            if rename_in_schema(schema):
                coder.spec.payload = schema.SerializeToString()


def rename_in_schema(schema: schema_pb2.Schema) -> bool:
    """Returns whether anything has changed."""
    taken = {field.name for field in schema.fields}
    has_changed = False
    for field in schema.fields:
        has_changed |= _rename_in_type(field.type)
        name = _identifier(field.name)
        if name == field.name:
            continue
        while name in taken:
            name += "_"
        taken.add(name)
        option = field.options.add(name=_COLUMN_NAME)
        option.type.atomic_type = schema_pb2.STRING
        option.value.atomic_value.string = field.name
        field.name = name
        has_changed = True
    if has_changed:
        # Beam takes two schemas with one id for the same.
        schema.id = str(uuid.uuid5(uuid.NAMESPACE_OID, schema.id))
    return has_changed


def _rename_in_type(kind: schema_pb2.FieldType) -> bool:
    match kind.WhichOneof("type_info"):
        case "row_type":
            return rename_in_schema(kind.row_type.schema)
        case "array_type":
            return _rename_in_type(kind.array_type.element_type)
        case "iterable_type":
            return _rename_in_type(kind.iterable_type.element_type)
        case "map_type":
            in_keys = _rename_in_type(kind.map_type.key_type)
            return _rename_in_type(kind.map_type.value_type) or in_keys
    return False


def _identifier(name: str) -> str:
    name = "".join(char if f"_{char}".isidentifier() else "_" for char in name).lstrip("_")
    if not name.isidentifier():
        return f"column_{name}"
    return f"{name}_" if keyword.iskeyword(name) else name
