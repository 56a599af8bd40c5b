"""How long ScaleJoin takes from a row's arrival on a socket to its matches in a Python DoFn."""

import json
import random
import socket
import time
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from beam_sponge.transforms import Functor, ReadSocket, ScaleJoin, Split
from sponge_bench.common import percentiles
from sponge_bench.common.notes import Notes
from sponge_bench.native.scale_join import BAND, WINDOW_SECONDS

# For each side: its rows in a second, which fill the window before the measurement begins.
_RATE = 1000
_SECONDS = 15
_SETTLING_SECONDS = 4


def _lines(count: int, sent: float) -> bytes:
    def row(n: int) -> str:
        numbers = {"p": random.randrange(10_000), "q": random.randrange(10_000)}
        return json.dumps({"is_left": n % 2 == 0, **numbers, "sent": sent}) + "\n"

    return "".join(map(row, range(2 * count))).encode()


def measure(folder: Path, scale: float) -> bool:
    notes, kept = Notes(folder / "latencies"), round(_RATE * WINDOW_SECONDS * scale)
    flags = ["--runner=beam_sponge.SpongeRunner", "--streaming", "--latency_target=0.05"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        pipeline = beam.Pipeline(options=PipelineOptions(flags))
        schema = "is_left BOOLEAN, p INT, q FLOAT, sent DOUBLE"
        rows = pipeline | ReadSocket(f"127.0.0.1:{server.getsockname()[1]}", schema=schema)
        sides = rows | Split({"left": "is_left"}, otherwise="right")
        left = sides["left"] | "Left" >> Functor(["p AS x", "q AS y", "sent AS s"])
        right = sides["right"] | "Right" >> Functor(["p AS a", "q AS b", "sent AS t"])
        pairs = (left, right) | ScaleJoin(
            BAND, seconds=WINDOW_SECONDS, select="greatest(s, t) AS sent"
        )
        pairs | Functor(filter="sent > 0") | beam.Map(lambda row: notes.add(row.sent))
        result = pipeline.run()
        with server.accept()[0] as client:
            client.sendall(_lines(kept, 0))
            # Once a match of live rows comes out, the window is full.
            while notes.is_empty():
                client.sendall(_lines(_RATE // 10, time.time()))
                time.sleep(0.1)
            started = time.time()
            for tick in range(100 * (_SETTLING_SECONDS + _SECONDS)):
                time.sleep(max(0, started + tick / 100 - time.time()))
                client.sendall(_lines(_RATE // 100, started + tick / 100))
        result.wait_until_finish()
    settled = (note for note in notes.read() if note.due > started + _SETTLING_SECONDS)
    latency = percentiles.of_seconds(note.latency for note in settled)
    print(f"ScaleJoin with {kept:,} rows in each window: {latency}")
    return True
