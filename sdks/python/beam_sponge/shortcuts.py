"""Quicker forms of small things that Beam's harness does for every element."""

import operator
from typing import Any

from apache_beam.coders import coder_impl, coders
from apache_beam.runners import sdf_utils
from apache_beam.transforms import window
from apache_beam.utils.timestamp import Timestamp

_MICROS_PER_SECOND = 1_000_000

_init_timestamp = Timestamp.__init__
_init_estimator = sdf_utils.ThreadsafeWatermarkEstimator.__init__


def _quick_timestamp(
    self: Any, seconds: Any = 0, subseconds: Any = 0, *rest: Any, **named: Any
) -> None:
    """Whole microseconds, as the wire has them, need no checks."""
    if type(seconds) is int and type(subseconds) is int and not rest and not named:
        self._precision = 6
        self._seconds = seconds + subseconds // _MICROS_PER_SECOND
        self._subseconds = subseconds % _MICROS_PER_SECOND
    else:
        _init_timestamp(self, seconds, subseconds, *rest, **named)


def _quick_estimator(self: Any, watermark_estimator: Any) -> None:
    """A source with no watermark takes no lock to ignore a timestamp."""
    _init_estimator(self, watermark_estimator)
    if type(watermark_estimator).__qualname__.startswith("NoOpWatermarkEstimatorProvider."):
        self.observe_timestamp = id


def _quick_text_coder(self: Any) -> Any:
    """The same two calls, with no Python frame around them."""
    if type(self) is not coders.StrUtf8Coder:
        return coders.Coder._create_impl(self)
    encode = operator.methodcaller("encode", "utf-8")
    return coder_impl.CallbackCoderImpl(encode, bytes.decode, self.estimate_size)


def install() -> None:
    """Applies all this to this process."""
    Timestamp.__init__ = _quick_timestamp
    sdf_utils.ThreadsafeWatermarkEstimator.__init__ = _quick_estimator
    coders.StrUtf8Coder._create_impl = _quick_text_coder
    # There is one global window, and Beam works its end out again whenever it is named.
    window.GlobalWindow()
    window.GlobalWindow.__init__ = lambda self: None
