package sponge.burst;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.StringJoiner;
import java.util.TreeMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.zip.CRC32;
import org.apache.beam.sdk.metrics.Metrics;
import org.apache.beam.sdk.nexmark.model.AuctionCount;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.windowing.BoundedWindow;

/** The last step, which leaves a receipt for each bundle in the form that sink.py describes. */
final class Receipts extends DoFn<AuctionCount, Void> {
  static final String NAMESPACE = "burst";

  private static final long serialVersionUID = 1;
  private static final long SET_MILLIS = 4000;

  private final Schedule schedule;
  private transient Map<Long, Long> counts;
  private transient long checksum;

  Receipts(Schedule schedule) {
    this.schedule = schedule;
  }

  @StartBundle
  public void start() {
    counts = new TreeMap<>();
    checksum = 0;
  }

  @ProcessElement
  public void process(@Element AuctionCount result, BoundedWindow window) throws IOException {
    long due = window.maxTimestamp().getMillis() + 1 - schedule.origin();
    CRC32 hash = new CRC32();
    hash.update((due + " " + result.auction + " " + result.num).getBytes(StandardCharsets.UTF_8));
    checksum += hash.getValue();
    counts.merge(due, 1L, Long::sum);
  }

  @FinishBundle
  public void finish() throws IOException {
    if (counts.isEmpty()) {
      return;
    }
    long clock = System.currentTimeMillis() - schedule.origin();
    StringJoiner dues = new StringJoiner(",", "{", "}");
    counts.forEach((due, count) -> dues.add("\"" + due + "\":" + count));
    int nonce = ThreadLocalRandom.current().nextInt();
    Metrics.stringSet(NAMESPACE, "receipts" + clock / SET_MILLIS)
        .add("[" + clock + "," + nonce + "," + checksum + "," + dues + ",[]]");
  }
}
