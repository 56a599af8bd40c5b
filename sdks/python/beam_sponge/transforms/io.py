"""Sources and sinks. A `schema` is a list of columns, as in ``id BIGINT NOT NULL, name VARCHAR``.

`ReadCsv` and `ReadJson` infer one if they are given none.
A reader's `path` is a file, a folder or a pattern, local or in a bucket: ``s3://BUCKET/KEY``,
``gs://BUCKET/KEY`` or ``az://CONTAINER/KEY``.
With an `error_output`, a source returns a dict of that and ``output``.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from beam_sponge.transforms.expansion import Native

Path = str | os.PathLike[str]


@dataclass(eq=False, repr=False)
class ReadCsv(Native):
    """Reads CSV files in UTF-8, plain or with gzip or zstd, whose header names the columns."""

    NAME = "read_csv"
    path: Path
    schema: str | None = None
    _: KW_ONLY
    delimiter: str | None = None
    date_format: str | None = None
    decimal_comma: bool | None = None
    timestamp: str | None = None
    error_output: str | None = None


@dataclass(eq=False, repr=False)
class ReadJson(Native):
    """Reads JSON objects, one on each line or in an array, plain or with gzip or zstd."""

    NAME = "read_json"
    path: Path
    schema: str | None = None
    _: KW_ONLY
    date_format: str | None = None
    timestamp: str | None = None
    error_output: str | None = None


@dataclass(eq=False, repr=False)
class ReadParquet(Native):
    """Reads Parquet files, with the columns that any of them or their folders have."""

    NAME = "read_parquet"
    path: Path
    _: KW_ONLY
    columns: Sequence[str] | None = None
    timestamp: str | None = None


@dataclass(eq=False, repr=False)
class ReadAvro(Native):
    """Reads Avro files, with the columns that any of them or their folders have."""

    NAME = "read_avro"
    path: Path
    _: KW_ONLY
    columns: Sequence[str] | None = None
    timestamp: str | None = None


@dataclass(eq=False, repr=False)
class WriteFiles(Native):
    """Writes files whose names start with `path`, and emits the path and the rows of each.

    With `partition_by`, `path` is a folder, and each row goes below it, as in ``year=2024/``.
    """

    NAME = "write_files"
    path: Path
    format: Literal["avro", "csv", "json", "parquet"]
    _: KW_ONLY
    shards: int | None = None
    partition_by: Sequence[str] | str | None = None
    compression: Literal["none", "deflate", "gzip", "lz4", "snappy", "zstd"] | None = None
    target_file_bytes: int | None = None


@dataclass(eq=False, repr=False)
class ReadKafka(Native):
    """Reads the committed records of topics. Checkpoints hold its offsets."""

    NAME = "read_kafka"
    bootstrap_servers: str
    topics: Sequence[str] | str
    _: KW_ONLY
    schema: str | None = None
    start: str | None = None
    group: str | None = None
    bounded: bool | None = None
    timestamp: str | None = None
    max_delay_seconds: float | None = None
    idle_seconds: float | None = None
    properties: Mapping[str, str] | None = None
    error_output: str | None = None
    schema_registry: str | None = None
    subject: str | None = None


@dataclass(eq=False, repr=False)
class WriteKafka(Native):
    """Writes rows to a topic: at least once or, with a `transactional_id`, exactly once."""

    NAME = "write_kafka"
    bootstrap_servers: str
    topic: str
    _: KW_ONLY
    key: str | None = None
    value: str | None = None
    transactional_id: str | None = None
    shards: int | None = None
    keep_event_time: bool | None = None
    properties: Mapping[str, str] | None = None
    schema_registry: str | None = None
    subject: str | None = None
    record_name: str | None = None


@dataclass(eq=False, repr=False)
class ReadKinesis(Native):
    """Reads a Kinesis data stream, by name or ARN. Checkpoints hold its sequence numbers."""

    NAME = "read_kinesis"
    stream: str
    _: KW_ONLY
    schema: str | None = None
    start: str | None = None
    timestamp: str | None = None
    max_delay_seconds: float | None = None
    idle_seconds: float | None = None
    skip_expired: bool | None = None
    region: str | None = None
    endpoint: str | None = None
    error_output: str | None = None


@dataclass(eq=False, repr=False)
class WriteKinesis(Native):
    """Writes rows to a Kinesis data stream, at least once."""

    NAME = "write_kinesis"
    stream: str
    _: KW_ONLY
    key: str | None = None
    value: str | None = None
    region: str | None = None
    endpoint: str | None = None


@dataclass(eq=False, repr=False)
class ReadSocket(Native):
    """Reads lines from a TCP server. It cannot replay, so a failure loses lines."""

    NAME = "read_socket"
    address: str
    _: KW_ONLY
    schema: str | None = None
    error_output: str | None = None
