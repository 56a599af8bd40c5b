package sponge.scale;

import org.apache.beam.sdk.coders.Coder;
import org.apache.beam.sdk.coders.InstantCoder;
import org.apache.beam.sdk.io.range.OffsetRange;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.splittabledofn.ManualWatermarkEstimator;
import org.apache.beam.sdk.transforms.splittabledofn.RestrictionTracker;
import org.apache.beam.sdk.transforms.splittabledofn.WatermarkEstimators;
import org.apache.beam.sdk.values.KV;
import org.joda.time.Instant;

/**
 * A stream of the numbers below a count, as fast as they are taken, each under a key of its own.
 *
 * <p>The keys come in no order. Event time advances by a millisecond with each block of numbers.
 */
@DoFn.UnboundedPerElement
final class Keys extends DoFn<byte[], KV<Long, Long>> {
  private static final long serialVersionUID = 1;
  private static final long BLOCK = 1000;
  // Each is the other's inverse, modulo 2^64.
  private static final long SCATTER = 0x9E3779B97F4A7C15L;
  private static final long GATHER = 0xF1DE83E19937733DL;

  private final long count;

  Keys(long count) {
    this.count = count;
  }

  static long keyOf(long number) {
    return number * SCATTER;
  }

  static long numberOf(long key) {
    return key * GATHER;
  }

  @GetInitialRestriction
  public OffsetRange blocks() {
    return new OffsetRange(0, (count + BLOCK - 1) / BLOCK);
  }

  @GetInitialWatermarkEstimatorState
  public Instant firstWatermark() {
    return Instant.EPOCH;
  }

  @GetWatermarkEstimatorStateCoder
  public Coder<Instant> watermarkCoder() {
    return InstantCoder.of();
  }

  @NewWatermarkEstimator
  public WatermarkEstimators.Manual estimator(@WatermarkEstimatorState Instant watermark) {
    return new WatermarkEstimators.Manual(watermark);
  }

  @ProcessElement
  public ProcessContinuation process(
      RestrictionTracker<OffsetRange, Long> tracker,
      ManualWatermarkEstimator<Instant> watermark,
      OutputReceiver<KV<Long, Long>> out) {
    for (long block = tracker.currentRestriction().getFrom(); tracker.tryClaim(block); block++) {
      Instant time = new Instant(block);
      watermark.setWatermark(time);
      for (long number = block * BLOCK; number < Math.min(count, (block + 1) * BLOCK); number++) {
        out.outputWithTimestamp(KV.of(keyOf(number), number), time);
      }
    }
    return ProcessContinuation.stop();
  }
}
