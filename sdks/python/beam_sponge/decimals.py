"""Silences a warning that Beam gives whenever it looks at a decimal with a precision.

It says that Python ignores that precision. A `Decimal` needs none, and the schema keeps it.
"""

import logging

_FIXED_DECIMAL = "beam:logical_type:fixed_decimal:v1"


def silence_warning() -> None:
    logging.getLogger("apache_beam.typehints.schemas").addFilter(_is_about_something_else)


def _is_about_something_else(record: logging.LogRecord) -> bool:
    return record.args != (_FIXED_DECIMAL,)
