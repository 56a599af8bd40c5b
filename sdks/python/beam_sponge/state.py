"""Cheaper user state, for the SDK processes that Sponge starts.

Beam's harness waits for each cell's write before it sends the next, and asks for state even
when the request says that the bundle's keys have none.
"""

import threading
from collections.abc import Iterable
from typing import Any

from apache_beam.portability.api import beam_fn_api_pb2 as fn_api
from apache_beam.runners.worker import bundle_processor, sdk_worker


class _Bundle(threading.local):
    """The bundle that this thread is processing."""

    has_no_state = False


_BUNDLE = _Bundle()


class PipelinedState:
    """A state handler whose writes are awaited together, in `flush`.

    The runner answers a stream's requests in order, so a read still sees earlier writes.
    """

    def __init__(self, handler: sdk_worker.CachingStateHandler) -> None:
        self._handler = handler
        self._writes: list[Any] = []
        self._written: set[bytes] = set()
        self._done = sdk_worker._Future.done()

    def blocking_get(self, state_key: fn_api.StateKey, coder: Any) -> Any:
        if self._is_known_empty(state_key):
            return ()
        return self._handler.blocking_get(state_key, coder)

    def extend(self, state_key: fn_api.StateKey, coder: Any, elements: Iterable[Any]) -> Any:
        if _BUNDLE.has_no_state:
            self._written.add(state_key.SerializeToString())
        self._writes.append(self._handler.extend(state_key, coder, elements))
        return self._done

    def clear(self, state_key: fn_api.StateKey) -> Any:
        if not self._is_known_empty(state_key):
            self._writes.append(self._handler.clear(state_key))
        return self._done

    def flush(self) -> None:
        """Waits for the bundle's writes. Raises if the runner refused one."""
        writes, self._writes = self._writes, []
        self._written.clear()
        # Once the last is answered all are, so this thread sleeps only once.
        for write in reversed(writes):
            if error := write.get().error:
                raise RuntimeError(error)

    def _is_known_empty(self, state_key: fn_api.StateKey) -> bool:
        return (
            _BUNDLE.has_no_state
            and state_key.HasField("bag_user_state")
            and state_key.SerializeToString() not in self._written
        )


class _StateContext(bundle_processor.FnApiUserStateContext):
    def __init__(self, handler: sdk_worker.CachingStateHandler, *args: Any, **kwargs: Any) -> None:
        self._pipelined = PipelinedState(handler)
        super().__init__(self._pipelined, *args, **kwargs)

    def commit(self) -> None:
        super().commit()
        self._pipelined.flush()


class _SdkWorker(sdk_worker.SdkWorker):
    def process_bundle(self, request: fn_api.ProcessBundleRequest, instruction_id: str) -> Any:
        _BUNDLE.has_no_state = request.has_no_state
        return super().process_bundle(request, instruction_id)


def install() -> None:
    """Applies all this to every harness of this process."""
    bundle_processor.FnApiUserStateContext = _StateContext
    sdk_worker.SdkWorker = _SdkWorker
