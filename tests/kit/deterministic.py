"""The inverted index on documents that come out of order, and its expected results."""

import hashlib
import json
import random

import apache_beam as beam
from apache_beam.transforms import userstate, window
from apache_beam.utils.timestamp import Duration

import inverted_index
from kit.outputs import Collect

RATE = 200
# Documents are shuffled within blocks of this many. Two have each instant.
BLOCK = 8


def text(number):
    words = random.Random(number).choices(range(1, 200), [1 / n for n in range(1, 200)], k=5)
    return " ".join(f"w{word}" for word in words)


def _arrive(n, seed, due=beam.DoFn.TimestampParam):
    number = (
        n // BLOCK * BLOCK
        + random.Random(f"{seed} {n // BLOCK}").sample(range(BLOCK), BLOCK)[n % BLOCK]
    )
    later = Duration(micros=(number // 2 * 2 + BLOCK - n) * 10**6 // RATE)
    return window.TimestampedValue((number, text(number)), due + later)


def documents(pipeline, source, seed):
    """The same documents at the same times, in an order that depends on `seed`."""
    return pipeline | source.read() | beam.Map(_arrive, seed)


def expected_changes(count):
    """Two documents of one instant go by their bytes, which here is by their numbers."""
    last, found = {}, []
    for number in range(count):
        for word, (_, positions) in inverted_index.postings((number, text(number))):
            rank, previous = last.get(word, (0, -1))
            last[word] = (rank + 1, number)
            found.append([word, number, positions, rank, previous])
    return found


class Spells(beam.DoFn):
    """Lists the documents of a word, until it has been absent for 30 ms."""

    SEEN = userstate.BagStateSpec("seen", beam.coders.VarIntCoder())
    QUIET = userstate.TimerSpec("quiet", userstate.TimeDomain.WATERMARK)

    def process(
        self,
        pair,
        at=beam.DoFn.TimestampParam,
        seen=beam.DoFn.StateParam(SEEN),
        quiet=beam.DoFn.TimerParam(QUIET),
    ):
        seen.add(pair[1])
        quiet.set(at + Duration(micros=30_000))

    @userstate.on_timer(QUIET)
    def end(self, key=beam.DoFn.KeyParam, seen=beam.DoFn.StateParam(SEEN)):
        yield ["spell", key, list(seen.read())]
        seen.clear()


def all_that_minds_order(documents):
    """The index and, behind it, a timer, a group, a sum of floats and a side input."""
    changes = inverted_index.changes(documents)
    pairs = changes | beam.Map(lambda it: (it.word, it.document)).with_output_types(tuple[str, int])
    common = pairs | beam.Filter(lambda pair: pair[0] in ("w2", "w3"))
    seconds = common | beam.WindowInto(window.FixedWindows(1))
    sums = (
        seconds | beam.MapTuple(lambda word, n: (word, 1.1 ** (n % 97))) | beam.CombinePerKey(sum)
    )
    branches = [
        changes | "Change" >> beam.Map(lambda it: [*it[:2], list(it.positions), *it[3:]]),
        common | beam.ParDo(Spells()),
        seconds | beam.GroupByKey() | "List" >> beam.MapTuple(lambda k, ns: ["group", k, [*ns]]),
        sums
        | "Beside" >> beam.Map(lambda it, side: ["sum", *it, side], beam.pvalue.AsList(seconds)),
    ]
    for number, branch in enumerate(branches):
        branch | f"Collect {number}" >> beam.ParDo(Collect())


def digest(results):
    return hashlib.sha256(json.dumps(results).encode()).hexdigest()
