package sponge.nexmark;

import java.io.BufferedOutputStream;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.generic.GenericRecord;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.PipelineResult;
import org.apache.beam.sdk.io.parquet.ParquetIO;
import org.apache.beam.sdk.metrics.MetricResult;
import org.apache.beam.sdk.metrics.Metrics;
import org.apache.beam.sdk.nexmark.NexmarkConfiguration;
import org.apache.beam.sdk.nexmark.NexmarkUtils;
import org.apache.beam.sdk.nexmark.model.Auction;
import org.apache.beam.sdk.nexmark.model.AuctionCount;
import org.apache.beam.sdk.nexmark.model.AuctionPrice;
import org.apache.beam.sdk.nexmark.model.Bid;
import org.apache.beam.sdk.nexmark.model.Event;
import org.apache.beam.sdk.nexmark.model.Person;
import org.apache.beam.sdk.nexmark.queries.NexmarkQueryTransform;
import org.apache.beam.sdk.nexmark.queries.Query1;
import org.apache.beam.sdk.nexmark.queries.Query2;
import org.apache.beam.sdk.nexmark.queries.Query5;
import org.apache.beam.sdk.nexmark.queries.Query7;
import org.apache.beam.sdk.nexmark.queries.Query8;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.ParDo;
import org.joda.time.Instant;

/** Writes the suite's events as CSV, or runs one of its queries on a Parquet file of them. */
public final class FromFile {
  private static final List<String> TEXTS = List.of("kind", "name", "extra");

  private FromFile() {}

  /**
   * Takes "generate" and a number of events. Or it takes the number of a query, the file, the columns
   * to read and pipeline options, and prints the results, a digest of them and the milliseconds.
   */
  public static void main(String[] arguments) {
    NexmarkConfiguration configuration = NexmarkConfiguration.DEFAULT.copy();
    if (arguments[0].equals("generate")) {
      configuration.numEvents = Long.parseLong(arguments[1]);
      generate(configuration);
      return;
    }
    long started = System.currentTimeMillis();
    Map<String, NexmarkQueryTransform<?>> queries =
        Map.of(
            "1", new Query1(configuration),
            "2", new Query2(configuration),
            "5", new Query5(configuration),
            "7", new Query7(configuration),
            "8", new Query8(configuration));
    String[] flags = Arrays.copyOfRange(arguments, 3, arguments.length);
    Pipeline pipeline = Pipeline.create(PipelineOptionsFactory.fromArgs(flags).create());
    NexmarkUtils.setupPipeline(configuration.coderStrategy, pipeline);
    Schema schema = schema(arguments[2].split(","));
    pipeline
        .apply(ParquetIO.read(schema).from(arguments[1]).withProjection(schema, schema))
        .apply(ParDo.of(new Parse()))
        .apply(queries.get(arguments[0]))
        .apply(ParDo.of(new Digest()));
    PipelineResult result = pipeline.run();
    result.waitUntilFinish();
    long millis = System.currentTimeMillis() - started;
    System.out.println("Summary " + total(result, "count") + " " + total(result, "digest") + " " + millis);
    System.exit(0);
  }

  private static void generate(NexmarkConfiguration configuration) {
    PrintStream out = new PrintStream(new BufferedOutputStream(System.out, 1 << 20));
    for (var events = NexmarkUtils.standardEventIterator(configuration); events.hasNext(); ) {
      var timed = events.next();
      Bid bid = timed.getValue().bid;
      Auction auction = timed.getValue().newAuction;
      Person person = timed.getValue().newPerson;
      long time = timed.getTimestamp().getMillis();
      if (bid != null) {
        out.println(line("bid", time, bid.auction, bid.bidder, bid.price, "", bid.extra));
      } else if (auction != null) {
        out.println(line("auction", time, auction.id, auction.seller, auction.reserve, auction.itemName, auction.extra));
      } else {
        out.println(line("person", time, person.id, 0, 0, person.name, person.extra));
      }
    }
    out.flush();
  }

  private static String line(
      String kind, long time, long id, long person, long price, String name, String extra) {
    return kind + "," + time + "," + id + "," + person + "," + price + "," + name + "," + extra;
  }

  private static Schema schema(String[] columns) {
    var fields = SchemaBuilder.record("event").fields();
    for (String name : columns) {
      fields = TEXTS.contains(name) ? fields.optionalString(name) : fields.optionalLong(name);
    }
    return fields.endRecord();
  }

  private static long total(PipelineResult result, String name) {
    long total = 0;
    for (MetricResult<Long> counter : result.metrics().allMetrics().getCounters()) {
      total += counter.getName().getName().equals(name) ? counter.getAttempted() : 0;
    }
    return total;
  }

  private static final class Parse extends DoFn<GenericRecord, Event> {
    private static final long serialVersionUID = 1;

    @ProcessElement
    public void parse(@Element GenericRecord row, OutputReceiver<Event> out) {
      Instant time = new Instant(number(row, "time"));
      String kind = text(row, "kind");
      long id = number(row, "id");
      long person = number(row, "person");
      long price = number(row, "price");
      String extra = text(row, "extra");
      Event event;
      if (kind.equals("bid")) {
        event = new Event(new Bid(id, person, price, time, extra));
      } else if (kind.equals("auction")) {
        event = new Event(new Auction(id, text(row, "name"), "", 0, price, time, time, person, 0, extra));
      } else {
        event = new Event(new Person(id, text(row, "name"), "", "", "", "", time, extra));
      }
      out.outputWithTimestamp(event, time);
    }

    private static long number(GenericRecord row, String name) {
      return row.hasField(name) ? (Long) row.get(name) : 0;
    }

    private static String text(GenericRecord row, String name) {
      return row.hasField(name) ? row.get(name).toString() : "";
    }
  }

  /** Sums what native/queries.py does. */
  private static final class Digest extends DoFn<Object, Void> {
    private static final long serialVersionUID = 1;

    private long count;
    private long digest;

    @ProcessElement
    public void add(@Element Object result) {
      count++;
      if (result instanceof Bid) {
        Bid bid = (Bid) result;
        digest += bid.auction + 3 * bid.bidder + 5 * bid.price;
        digest += bid.dateTime.getMillis() % 1000 + bid.extra.length();
      } else if (result instanceof AuctionPrice) {
        digest += ((AuctionPrice) result).auction + 5 * ((AuctionPrice) result).price;
      } else if (result instanceof AuctionCount) {
        digest += ((AuctionCount) result).auction + 5 * ((AuctionCount) result).num;
      } else {
        // The fields of Query 8's results are private.
        var seller = NexmarkUtils.MAPPER.valueToTree(result);
        digest += seller.get("id").asLong() + 3L * seller.get("name").asText().length();
        digest += 5 * seller.get("reserve").asLong();
      }
    }

    @FinishBundle
    public void report() {
      Metrics.counter("summary", "count").inc(count);
      Metrics.counter("summary", "digest").inc(digest);
      count = 0;
      digest = 0;
    }
  }
}
