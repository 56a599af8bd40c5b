"""The state handlers of our SDK processes, over a runner's state kept in a dictionary."""

import collections
import random
import threading

import apache_beam as beam
import pytest
from apache_beam.portability.api import beam_fn_api_pb2 as fn_api
from apache_beam.runners.worker import sdk_worker, statecache

from beam_sponge import shortcuts, state

CELLS = [fn_api.StateKey(bag_user_state={"user_state_id": "cell", "key": k}) for k in (b"a", b"b")]
CELL = CELLS[0]
CODER = beam.coders.VarIntCoder().get_impl()
TOKENS = [fn_api.ProcessBundleRequest.CacheToken(user_state={}, token=b"token")]


class Runner:
    """Takes the place of a client's stream. Records its requests, and when a write is awaited."""

    def __init__(self, client=state._StateClient, cache_bytes=0, error=""):
        self.cells = collections.defaultdict(bytes)
        self.calls = []
        self._error = error
        client = client.__new__(client)
        client._context = threading.local()
        client._request = self._write
        client._blocking_request = self._read
        cache = statecache.StateCache(cache_bytes)
        self.handler = sdk_worker.GlobalCachingStateHandler(cache, client)

    def _read(self, request):
        self.calls.append("get")
        return fn_api.StateResponse(get={"data": self.cells[request.state_key.bag_user_state.key]})

    def _write(self, request):
        kind, key = request.WhichOneof("request"), request.state_key.bag_user_state.key
        self.calls.append(kind)
        self.cells[key] = self.cells[key] + request.append.data if kind == "append" else b""
        return Reply(self.calls, self._error)


class Reply(sdk_worker._Future):
    def __init__(self, calls, error):
        self._calls, self._error = calls, error

    def get(self, timeout=None):
        self._calls.append("await")
        return fn_api.StateResponse(error=self._error)


def test_writes_are_awaited_together():
    runner = Runner()
    handler = state.PipelinedState(runner.handler)
    handler.clear(CELL).get()
    handler.extend(CELL, CODER, [1]).get()
    assert runner.calls == ["clear", "append"]
    handler.flush()
    assert runner.calls[2:] == ["await", "await"]


def test_a_refused_write_fails_the_bundle():
    handler = state.PipelinedState(Runner(error="no room").handler)
    handler.extend(CELL, CODER, [1])
    with pytest.raises(RuntimeError, match="no room"):
        handler.flush()


def test_a_cell_known_to_be_empty_costs_no_request_until_it_is_written(monkeypatch):
    monkeypatch.setattr(state._BUNDLE, "written", set())
    runner = Runner()
    assert list(runner.handler.blocking_get(CELL, CODER)) == []
    runner.handler.clear(CELL)
    assert runner.calls == []

    runner.handler.extend(CELL, CODER, [1])
    assert list(runner.handler.blocking_get(CELL, CODER)) == [1]
    runner.handler.clear(CELL)
    assert list(runner.handler.blocking_get(CELL, CODER)) == []


@pytest.mark.parametrize("cache_bytes", [0, 200, 1 << 20])
def test_any_use_of_state_reads_and_leaves_what_it_does_in_beam(monkeypatch, cache_bytes):
    monkeypatch.setattr(statecache, "get_deep_size", shortcuts._weigh)  # Beam's takes milliseconds.

    def play(seed, runner, handler):
        rng, seen = random.Random(seed), []
        for bundle in range(4):
            is_blank = not any(runner.cells.values())
            monkeypatch.setattr(state._BUNDLE, "written", set() if is_blank else None)
            with runner.handler.process_instruction_id(str(bundle), TOKENS):
                for _ in range(rng.randrange(6)):
                    cell, action = rng.choice(CELLS), rng.randrange(3)
                    if action == 0:
                        seen.append(list(handler.blocking_get(cell, CODER)))
                    elif action == 1:
                        handler.extend(cell, CODER, [rng.randrange(1000)])
                    else:
                        handler.clear(cell)
        return seen, {key: data for key, data in runner.cells.items() if data}

    for seed in range(200):
        ours, beams = (
            Runner(cache_bytes=cache_bytes),
            Runner(sdk_worker.GrpcStateHandler, cache_bytes),
        )
        expected = play(seed, beams, beams.handler)
        assert play(seed, ours, state.PipelinedState(ours.handler)) == expected, seed
        assert ours.calls.count("get") <= beams.calls.count("get"), seed
