"""Remembers which `TypedDict` a collection was declared with.

Beam turns every one into ``Dict[str, Any]``. Once this module is imported it still does, but with
an `Any` of its own for each class, which follows the elements wherever their type hint goes.
"""

from typing import Any

from apache_beam.typehints import decorators, native_type_compatibility, typehints

_beams_conversion = native_type_compatibility.convert_to_beam_type
_markers: dict[type, typehints.AnyTypeConstraint] = {}


def is_typed_dict(kind: Any) -> bool:
    """Also for those of `typing_extensions`, which `typing` does not know."""
    return isinstance(kind, type) and issubclass(kind, dict) and hasattr(kind, "__optional_keys__")


def declaration_of(hint: Any) -> type | None:
    """The `TypedDict` that Beam has made this hint of, if any."""
    if not isinstance(hint, typehints.DictConstraint):
        return None
    return next((kind for kind, marker in _markers.items() if marker is hint.value_type), None)


def _convert_to_beam_type(kind: Any) -> Any:
    if not is_typed_dict(kind):
        return _beams_conversion(kind)
    return typehints.Dict[str, _markers.setdefault(kind, typehints.AnyTypeConstraint())]


native_type_compatibility.convert_to_beam_type = _convert_to_beam_type
decorators.convert_to_beam_type = _convert_to_beam_type
