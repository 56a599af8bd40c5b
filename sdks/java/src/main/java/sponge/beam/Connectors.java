package sponge.beam;

import java.util.List;
import java.util.Map;

/** Sources and sinks that Sponge runs itself. A local path is one of the service. */
public final class Connectors {
  private Connectors() {}

  /** Reads CSV files in UTF-8, plain or with gzip or zstd, whose header names the columns. */
  public static final class ReadCsv extends NativeTransform<ReadCsv> {
    private static final long serialVersionUID = 1;

    /** Infers the schema from the first records. */
    public ReadCsv(String path) {
      super("read_csv");
      with("path", path);
    }

    public ReadCsv(String path, String schema) {
      this(path);
      with("schema", schema);
    }

    /** By default, the comma, semicolon, tab or bar with which the header has those columns. */
    public ReadCsv delimiter(String delimiter) {
      return with("delimiter", delimiter);
    }

    /** How dates and times are written, as in {@code %d/%m/%Y}. The default is ISO 8601. */
    public ReadCsv dateFormat(String dateFormat) {
      return with("date_format", dateFormat);
    }

    /** Whether numbers have a comma for their point. */
    public ReadCsv decimalComma(boolean decimalComma) {
      return with("decimal_comma", decimalComma);
    }

    /** An expression for the event time. */
    public ReadCsv timestamp(String timestamp) {
      return with("timestamp", timestamp);
    }

    /** The name of an output for bad records, which otherwise fail the job. */
    public ReadCsv errorOutput(String errorOutput) {
      return with("error_output", errorOutput);
    }
  }

  /** Reads JSON objects, one on each line or in an array, plain or with gzip or zstd. */
  public static final class ReadJson extends NativeTransform<ReadJson> {
    private static final long serialVersionUID = 1;

    /** Infers the schema from the first records. */
    public ReadJson(String path) {
      super("read_json");
      with("path", path);
    }

    public ReadJson(String path, String schema) {
      this(path);
      with("schema", schema);
    }

    /** How dates and times are written, as in {@code %d/%m/%Y}. The default is ISO 8601. */
    public ReadJson dateFormat(String dateFormat) {
      return with("date_format", dateFormat);
    }

    /** An expression for the event time. */
    public ReadJson timestamp(String timestamp) {
      return with("timestamp", timestamp);
    }

    /** The name of an output for bad records, which otherwise fail the job. */
    public ReadJson errorOutput(String errorOutput) {
      return with("error_output", errorOutput);
    }
  }

  /** Reads Parquet files, with the columns that any of them or their folders have. */
  public static final class ReadParquet extends NativeTransform<ReadParquet> {
    private static final long serialVersionUID = 1;

    public ReadParquet(String path) {
      super("read_parquet");
      with("path", path);
    }

    /** The columns to read, by default all. */
    public ReadParquet columns(String... columns) {
      return with("columns", List.of(columns));
    }

    /** An expression for the event time. */
    public ReadParquet timestamp(String timestamp) {
      return with("timestamp", timestamp);
    }
  }

  /** Reads Avro files, with the columns that any of them or their folders have. */
  public static final class ReadAvro extends NativeTransform<ReadAvro> {
    private static final long serialVersionUID = 1;

    public ReadAvro(String path) {
      super("read_avro");
      with("path", path);
    }

    /** The columns to read, by default all. */
    public ReadAvro columns(String... columns) {
      return with("columns", List.of(columns));
    }

    /** An expression for the event time. */
    public ReadAvro timestamp(String timestamp) {
      return with("timestamp", timestamp);
    }
  }

  /** Writes rows to files, and emits the path and the number of rows of each. */
  public static final class WriteFiles extends NativeTransform<WriteFiles> {
    private static final long serialVersionUID = 1;

    public WriteFiles(String path, String format) {
      super("write_files");
      with("path", path);
      with("format", format);
    }

    /** How many files of a window and partition can be written at once, by default 1. */
    public WriteFiles shards(long shards) {
      return with("shards", shards);
    }

    /**
     * The columns whose values name the folder of a row below the path, as in {@code
     * year=2024/shop=north}. The files lack them.
     */
    public WriteFiles partitionBy(String... columns) {
      return with("partition_by", List.of(columns));
    }

    /**
     * For csv and json: none, the default, gzip or zstd. For parquet: snappy, the default, none,
     * gzip, lz4 or zstd. For avro: deflate, the default, none, snappy or zstd.
     */
    public WriteFiles compression(String compression) {
      return with("compression", compression);
    }

    /** A shard begins another file once one has about this size. By default it writes one. */
    public WriteFiles targetFileBytes(long targetFileBytes) {
      return with("target_file_bytes", targetFileBytes);
    }
  }

  /** Reads the committed records of Kafka topics. Checkpoints hold its offsets. */
  public static final class ReadKafka extends NativeTransform<ReadKafka> {
    private static final long serialVersionUID = 1;

    public ReadKafka(String bootstrapServers, String... topics) {
      super("read_kafka");
      with("bootstrap_servers", bootstrapServers);
      with("topics", List.of(topics));
    }

    /**
     * With a schema, each value is a JSON object, and tombstones are skipped. Without one, rows
     * have the key, the value and their metadata.
     */
    public ReadKafka schema(String schema) {
      return with("schema", schema);
    }

    /** earliest, the default; latest; or a time such as 2024-12-31T23:59:59Z. */
    public ReadKafka start(String start) {
      return with("start", start);
    }

    /**
     * A consumer group, whose offsets come before {@code start}, and are committed as checkpoints
     * cover them.
     */
    public ReadKafka group(String group) {
      return with("group", group);
    }

    /** Whether to stop at the ends that the partitions have when the job starts. */
    public ReadKafka bounded(boolean bounded) {
      return with("bounded", bounded);
    }

    /** An expression for the event time, which is Kafka's timestamp by default. */
    public ReadKafka timestamp(String timestamp) {
      return with("timestamp", timestamp);
    }

    /**
     * How much earlier than the latest of its partition a record may be without being late. By
     * default 15, and a backlog may be in any order.
     */
    public ReadKafka maxDelaySeconds(double maxDelaySeconds) {
      return with("max_delay_seconds", maxDelaySeconds);
    }

    /**
     * After how long with no record the watermark of a partition follows the clock. By default 5,
     * or as long as its latest record is old.
     */
    public ReadKafka idleSeconds(double idleSeconds) {
      return with("idle_seconds", idleSeconds);
    }

    /** librdkafka's properties, such as those for TLS and SASL. */
    public ReadKafka properties(Map<String, String> properties) {
      return with("properties", Map.copyOf(properties));
    }

    /** The name of an output for bad records, which otherwise fail the job. */
    public ReadKafka errorOutput(String errorOutput) {
      return with("error_output", errorOutput);
    }

    /**
     * The URL of a Confluent schema registry. Each value is then a record of Avro, and needs no
     * {@code schema}.
     */
    public ReadKafka schemaRegistry(String schemaRegistry) {
      return with("schema_registry", schemaRegistry);
    }

    /** The subject whose latest version gives the columns. By default TOPIC-value. */
    public ReadKafka subject(String subject) {
      return with("subject", subject);
    }
  }

  /** Writes rows to a Kafka topic. */
  public static final class WriteKafka extends NativeTransform<WriteKafka> {
    private static final long serialVersionUID = 1;

    public WriteKafka(String bootstrapServers, String topic) {
      super("write_kafka");
      with("bootstrap_servers", bootstrapServers);
      with("topic", topic);
    }

    /** An expression for the key. By default there is none. */
    public WriteKafka key(String key) {
      return with("key", key);
    }

    /** An expression for the value. By default it is the row as a JSON object. */
    public WriteKafka value(String value) {
      return with("value", value);
    }

    /**
     * With an id that no other running sink has, each record is committed once, after a checkpoint.
     */
    public WriteKafka transactionalId(String transactionalId) {
      return with("transactional_id", transactionalId);
    }

    /** The number of transactions that may be open at once, by default 2. */
    public WriteKafka shards(long shards) {
      return with("shards", shards);
    }

    /**
     * Whether a record has the event time of its row. By default it has the time at which it is
     * sent.
     */
    public WriteKafka keepEventTime(boolean keepEventTime) {
      return with("keep_event_time", keepEventTime);
    }

    /** librdkafka's properties, such as those for TLS and SASL. */
    public WriteKafka properties(Map<String, String> properties) {
      return with("properties", Map.copyOf(properties));
    }

    /** The URL of a Confluent schema registry. Each value is then the row as a record of Avro. */
    public WriteKafka schemaRegistry(String schemaRegistry) {
      return with("schema_registry", schemaRegistry);
    }

    /** The subject under which the schema is registered. By default TOPIC-value. */
    public WriteKafka subject(String subject) {
      return with("subject", subject);
    }

    /** The full name of the record, by default Row. A subject's versions must agree on it. */
    public WriteKafka recordName(String recordName) {
      return with("record_name", recordName);
    }
  }

  /** Reads a Kinesis data stream, by name or ARN. Checkpoints hold its sequence numbers. */
  public static final class ReadKinesis extends NativeTransform<ReadKinesis> {
    private static final long serialVersionUID = 1;

    public ReadKinesis(String stream) {
      super("read_kinesis");
      with("stream", stream);
    }

    /** With a schema, each record is a JSON object. Without one, rows have data and metadata. */
    public ReadKinesis schema(String schema) {
      return with("schema", schema);
    }

    /** earliest, the default; latest; or a time such as 2024-12-31T23:59:59Z. */
    public ReadKinesis start(String start) {
      return with("start", start);
    }

    /** An expression for the event time, which is the time of arrival by default. */
    public ReadKinesis timestamp(String timestamp) {
      return with("timestamp", timestamp);
    }

    /** How much earlier than the latest of its shard a record may be without being late. */
    public ReadKinesis maxDelaySeconds(double maxDelaySeconds) {
      return with("max_delay_seconds", maxDelaySeconds);
    }

    /** After how long with no record the watermark of a shard follows the clock. */
    public ReadKinesis idleSeconds(double idleSeconds) {
      return with("idle_seconds", idleSeconds);
    }

    /** Whether to go on if unread records have outlived the stream's retention. */
    public ReadKinesis skipExpired(boolean skipExpired) {
      return with("skip_expired", skipExpired);
    }

    /** By default that of the ARN, or else the one that the machine is configured with. */
    public ReadKinesis region(String region) {
      return with("region", region);
    }

    /** Another URL for Kinesis's API. */
    public ReadKinesis endpoint(String endpoint) {
      return with("endpoint", endpoint);
    }

    /** The name of an output for bad records, which otherwise fail the job. */
    public ReadKinesis errorOutput(String errorOutput) {
      return with("error_output", errorOutput);
    }
  }

  /** Writes rows to a Kinesis data stream, at least once. */
  public static final class WriteKinesis extends NativeTransform<WriteKinesis> {
    private static final long serialVersionUID = 1;

    public WriteKinesis(String stream) {
      super("write_kinesis");
      with("stream", stream);
    }

    /** An expression for the partition key. By default records spread over all shards. */
    public WriteKinesis key(String key) {
      return with("key", key);
    }

    /** An expression for the data. By default it is the row as a JSON object. */
    public WriteKinesis value(String value) {
      return with("value", value);
    }

    /** By default that of the ARN, or else the one that the machine is configured with. */
    public WriteKinesis region(String region) {
      return with("region", region);
    }

    /** Another URL for Kinesis's API. */
    public WriteKinesis endpoint(String endpoint) {
      return with("endpoint", endpoint);
    }
  }

  /**
   * Reads lines from a TCP server until it closes the connection, each at the time of its arrival.
   * It cannot replay: what was read since the last checkpoint is lost in a failure.
   */
  public static final class ReadSocket extends NativeTransform<ReadSocket> {
    private static final long serialVersionUID = 1;

    public ReadSocket(String address) {
      super("read_socket");
      with("address", address);
    }

    /**
     * With a schema, each line is a JSON object. Without one, rows have the column {@code line}.
     */
    public ReadSocket schema(String schema) {
      return with("schema", schema);
    }

    /** The name of an output for bad records, which otherwise fail the job. */
    public ReadSocket errorOutput(String errorOutput) {
      return with("error_output", errorOutput);
    }
  }
}
