"""The inverted index on a service with a store, and the documents that it is fed."""

import contextlib
import json
import random
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import inverted_index
from beam_sponge.transforms import ReadKafka, WriteKafka
from kit.services import DurableService

_WORDS = [f"w{rank}" for rank in range(1, 10_000)]
_ZIPF = list(accumulate(1 / rank for rank in range(1, 10_000)))


def document(number: int, length: int = 4) -> tuple[str, int]:
    """Also returns the number of changes that it makes."""
    words = random.Random(number).choices(_WORDS, cum_weights=_ZIPF, k=length)
    return json.dumps({"id": number, "text": " ".join(words)}), len(set(words))


@dataclass(frozen=True)
class Job:
    source: str
    sink: str
    run: Any


@contextlib.contextmanager
def running(broker: Any, source: str, flags: list[str], max_delay: float = 0) -> Iterator[Job]:
    sink = broker.topic(1)
    with tempfile.TemporaryDirectory() as folder:
        service = DurableService(Path(folder), "--log-level=error", "--ui=off")
        service.start(slots=2)
        with contextlib.ExitStack() as stack:
            stack.push(service)
            pipeline = service.pipeline("--streaming", *flags)
            documents = pipeline | ReadKafka(
                broker.address,
                source,
                schema=inverted_index.SCHEMA,
                max_delay_seconds=max_delay,
                idle_seconds=1e6,
            )
            write = WriteKafka(
                broker.address,
                sink,
                key="word",
                transactional_id=sink,
                shards=1,
                keep_event_time=True,
            )
            inverted_index.changes(documents) | write
            run = service.run(pipeline)
            stack.callback(run.result.cancel)
            yield Job(source, sink, run)
