"""FlameStream's incremental inverted index: documents in, and out come the changes to the index.

python examples/inverted_index.py --brokers localhost:9092 --input documents --output changes \
    --runner=beam_sponge.SpongeRunner --streaming --deterministic

A document is a JSON object with `id` and `text`. Each change names the document that had its word
before, so the output depends on the order in which documents are indexed.
"""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec

from beam_sponge.transforms import ReadKafka, WriteKafka

SCHEMA = "id BIGINT NOT NULL, text VARCHAR NOT NULL"


class Change(NamedTuple):
    word: str
    document: int
    positions: Sequence[int]
    rank: int
    previous: int


Posting = tuple[str, tuple[int, list[int]]]


def postings(document: tuple[int, str]) -> list[Posting]:
    (number, text), found = document, dict[str, list[int]]()
    for position, word in enumerate(text.split()):
        found.setdefault(word, []).append(position)
    return [(word, (number, positions)) for word, positions in found.items()]


class Index(beam.DoFn):
    _LAST = ReadModifyWriteStateSpec(
        "last", beam.coders.TupleCoder([beam.coders.VarIntCoder()] * 2)
    )

    def process(
        self, posting: Posting, last: Any = beam.DoFn.StateParam(_LAST)
    ) -> Iterator[Change]:
        word, (document, positions) = posting
        rank, previous = last.read() or (0, -1)
        last.write((rank + 1, document))
        yield Change(word, document, positions, rank, previous)


def changes(documents: beam.PCollection) -> beam.PCollection:
    words = documents | beam.FlatMap(postings).with_input_types(Any).with_output_types(Posting)
    return words | beam.ParDo(Index())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--brokers", "--input", "--output"):
        parser.add_argument(name, required=True)
    parser.add_argument("--max_delay_seconds", type=float, help="0 if documents come in order")
    args, rest = parser.parse_known_args()
    with beam.Pipeline(options=PipelineOptions(rest)) as pipeline:
        # Changes wait for the watermark, so the delay is also their latency.
        documents = pipeline | ReadKafka(
            args.brokers, args.input, schema=SCHEMA, max_delay_seconds=args.max_delay_seconds
        )
        sink = WriteKafka(args.brokers, args.output, key="word", transactional_id=args.output)
        changes(documents) | sink


if __name__ == "__main__":
    main()
