"""Checks Beam's Python query modules against a batch on `FnApiRunner`, or else a model."""

import ast
import functools
import json
import subprocess
import sys
import tempfile
from collections import Counter

from sponge_bench.nexmark.outputs import difference
from sponge_bench.nexmark.python_models import MODELS
from sponge_bench.nexmark.queries import STREAMING

QUERIES = [f"query{number}" for number in range(13)]
_LIMIT_SECONDS = 300
# It writes files or nothing, and emits nothing.
_WITHOUT_RESULTS = "query10"


def check(query: str, mode: str) -> str | None:
    """Returns what is wrong."""
    streaming = ["--streaming"] if mode == STREAMING else []
    try:
        ours = _results(query, "--runner=beam_sponge.SpongeRunner", *streaming)
        theirs = MODELS[query]() if query in MODELS else _results(query, "--runner=FnApiRunner")
    except subprocess.CalledProcessError as error:
        return f"{error.cmd[5]}: {error.stderr.splitlines()[-1][:200]}"
    if not theirs and query != _WITHOUT_RESULTS:
        return "there are no results to compare"
    return difference(ours, theirs)


@functools.cache
def _results(query: str, *flags: str) -> Counter[object]:
    with tempfile.NamedTemporaryFile("r") as output:
        command = [
            sys.executable,
            "-m",
            "sponge_bench.nexmark.python_job",
            query,
            output.name,
            *flags,
        ]
        subprocess.run(command, check=True, capture_output=True, text=True, timeout=_LIMIT_SECONDS)
        lines = output.read().splitlines()
    if query not in MODELS:
        return Counter(lines)
    return _as_modelled(query, [line.split(" ", 1)[1] for line in lines])


def _as_modelled(query: str, texts: list[str]) -> Counter[object]:
    """What depends on when a trigger fired is left out."""
    if query == "query9":
        return Counter((it["auction"]["id"], it["bid"]["price"]) for it in map(json.loads, texts))
    results = [tuple(ast.literal_eval(text).values()) for text in texts]
    if query == "query6":  # Of each seller, the last mean.
        return Counter(dict(results).items())
    if query == "query12":
        return Counter(bidder for bidder, count in results for _ in range(count))
    return Counter(results)
