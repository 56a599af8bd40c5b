"""Beam builds an argument parser for every look at the options, which is most of a small job."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions


@contextlib.contextmanager
def replaced(options: PipelineOptions, **methods: Callable[..., Any]) -> Iterator[None]:
    """Gives this one object other methods for a while. It must not be copied meanwhile."""
    vars(options).update(methods)
    try:
        yield
    finally:
        for name in methods:
            vars(options).pop(name, None)


def cached_views(options: PipelineOptions) -> Callable[[type], Any]:
    """A `view_as` that makes each view once. A view follows later changes of its options."""
    # A view shares the values, and does not keep the original alive.
    return functools.cache(options.view_as(PipelineOptions).view_as)
