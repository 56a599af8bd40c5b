package sponge.chaos;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.beam.sdk.io.range.OffsetRange;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.splittabledofn.ManualWatermarkEstimator;
import org.apache.beam.sdk.transforms.splittabledofn.RestrictionTracker;
import org.apache.beam.sdk.transforms.splittabledofn.WatermarkEstimators;
import org.apache.beam.sdk.transforms.windowing.BoundedWindow;
import org.joda.time.Duration;
import org.joda.time.Instant;

/**
 * One partition of the numbers below {@code count}, with {@code rate} of them in a second of event
 * time. It reads slowly, and only those below the number in {@code limitFile}.
 */
@DoFn.UnboundedPerElement
final class Numbers extends DoFn<Integer, Long> {
  private static final long serialVersionUID = 1;
  private static final int MOST_IN_A_BUNDLE = 25;
  private static final long MILLIS_FOR_EACH = 3;

  private final String limitFile;
  private final long count;
  private final int rate;
  private final int partitions;

  Numbers(String limitFile, long count, int rate, int partitions) {
    this.limitFile = limitFile;
    this.count = count;
    this.rate = rate;
    this.partitions = partitions;
  }

  @GetInitialRestriction
  public OffsetRange offsets(@Element Integer partition) {
    return new OffsetRange(0, (count - partition + partitions - 1) / partitions);
  }

  @GetInitialWatermarkEstimatorState
  public Instant firstWatermark() {
    return BoundedWindow.TIMESTAMP_MIN_VALUE;
  }

  @NewWatermarkEstimator
  public WatermarkEstimators.Manual estimator(@WatermarkEstimatorState Instant watermark) {
    return new WatermarkEstimators.Manual(watermark);
  }

  @ProcessElement
  public ProcessContinuation read(
      @Element Integer partition,
      RestrictionTracker<OffsetRange, Long> tracker,
      ManualWatermarkEstimator<Instant> watermark,
      OutputReceiver<Long> out)
      throws IOException, InterruptedException {
    long limit = Long.parseLong(Files.readString(Path.of(limitFile)));
    long first = tracker.currentRestriction().getFrom();
    for (long offset = first; offset < first + MOST_IN_A_BUNDLE; offset++) {
      long n = offset * partitions + partition;
      Instant timestamp = Instant.ofEpochMilli(n * 1000 / rate);
      watermark.setWatermark(timestamp);
      if (limit <= n && n < count) {
        return ProcessContinuation.resume().withResumeDelay(Duration.millis(200));
      }
      if (!tracker.tryClaim(offset)) {
        return ProcessContinuation.stop();
      }
      Thread.sleep(MILLIS_FOR_EACH);
      out.outputWithTimestamp(n, timestamp);
    }
    return ProcessContinuation.resume();
  }
}
