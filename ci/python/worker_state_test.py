"""The state handler of our SDK processes, over a runner's state kept in a dictionary."""

import collections

import pytest
from apache_beam.portability.api import beam_fn_api_pb2 as fn_api

from beam_sponge import state

CELL = fn_api.StateKey(bag_user_state={"user_state_id": "cell", "key": b"key"})


class Runner:
    """Records its requests, and when each write is awaited."""

    def __init__(self, error=""):
        self.cells = collections.defaultdict(list)
        self.calls = []
        self._error = error

    def blocking_get(self, key, coder):
        self.calls.append("get")
        return self.cells[key.SerializeToString()]

    def extend(self, key, coder, elements):
        self.calls.append("extend")
        self.cells[key.SerializeToString()].extend(elements)
        return self

    def clear(self, key):
        self.calls.append("clear")
        self.cells[key.SerializeToString()].clear()
        return self

    def get(self):
        self.calls.append("await")
        return fn_api.StateResponse(error=self._error)


def test_writes_are_awaited_together():
    runner = Runner()
    handler = state.PipelinedState(runner)
    handler.clear(CELL).get()
    handler.extend(CELL, None, [1]).get()
    assert runner.calls == ["clear", "extend"]
    handler.flush()
    assert runner.calls[2:] == ["await", "await"]


def test_a_refused_write_fails_the_bundle():
    handler = state.PipelinedState(Runner(error="no room"))
    handler.extend(CELL, None, [1])
    with pytest.raises(RuntimeError, match="no room"):
        handler.flush()


def test_a_cell_known_to_be_empty_costs_no_request_until_it_is_written(monkeypatch):
    monkeypatch.setattr(state._BUNDLE, "has_no_state", True)
    runner = Runner()
    handler = state.PipelinedState(runner)
    assert list(handler.blocking_get(CELL, None)) == []
    handler.clear(CELL)
    assert runner.calls == []

    handler.extend(CELL, None, [1])
    assert list(handler.blocking_get(CELL, None)) == [1]
    handler.clear(CELL)
    assert list(handler.blocking_get(CELL, None)) == []
