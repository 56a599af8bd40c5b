package sponge.burst;

import java.io.IOException;
import org.apache.beam.sdk.coders.Coder;
import org.apache.beam.sdk.coders.InstantCoder;
import org.apache.beam.sdk.io.range.OffsetRange;
import org.apache.beam.sdk.metrics.Metrics;
import org.apache.beam.sdk.nexmark.model.Event;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.splittabledofn.ManualWatermarkEstimator;
import org.apache.beam.sdk.transforms.splittabledofn.RestrictionTracker;
import org.apache.beam.sdk.transforms.splittabledofn.SplitResult;
import org.apache.beam.sdk.transforms.splittabledofn.WatermarkEstimators;
import org.joda.time.Duration;
import org.joda.time.Instant;

/**
 * An open-loop source: it emits no event before it is due, and never moves a due time.
 *
 * <p>A restriction holds every so-manyth position of its range. As in Beam's generator, it numbers
 * its events apart from the others, so that it has its own people and auctions.
 */
@DoFn.UnboundedPerElement
final class Generate extends DoFn<byte[], Event> {
  private static final long serialVersionUID = 1;
  private static final int EVENTS_PER_CLAIM = 8;
  private static final long NUMBERS = 1_000_000_000L;
  private static final Duration WAIT = Duration.millis(250);

  private final Schedule schedule;
  private final int stride;

  Generate(Schedule schedule, int restrictions) {
    this.schedule = schedule;
    this.stride = restrictions;
  }

  @GetInitialRestriction
  public OffsetRange everything() {
    return new OffsetRange(0, schedule.events());
  }

  @SplitRestriction
  public void deal(@Restriction OffsetRange range, OutputReceiver<OffsetRange> out) {
    long end = Math.min(range.getFrom() + stride, range.getTo());
    for (long first = range.getFrom(); first < end; first++) {
      out.output(new OffsetRange(first, range.getTo()));
    }
  }

  @NewTracker
  public RestrictionTracker<OffsetRange, Long> tracker(@Restriction OffsetRange range) {
    return new Tracker(range);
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
      OutputReceiver<Event> out)
      throws IOException {
    long position = tracker.currentRestriction().getFrom();
    while (position < schedule.events()) {
      long number = position;
      // Before the file is read: an origin announced later lies after this.
      long now = System.currentTimeMillis();
      long origin = schedule.origin();
      if (origin == 0) {
        Metrics.counter(Receipts.NAMESPACE, "waiting").inc();
        watermark.setWatermark(new Instant(now));
        return ProcessContinuation.resume().withResumeDelay(WAIT);
      }
      long upcoming = origin + schedule.due(number);
      watermark.setWatermark(new Instant(upcoming));
      if (upcoming > now) {
        return ProcessContinuation.resume().withResumeDelay(Duration.millis(upcoming - now));
      }

      long limit = Math.min(schedule.events(), number + (long) EVENTS_PER_CLAIM * stride);
      long end = number + stride;
      while (end < limit && origin + schedule.due(end) <= now) {
        end += stride;
      }
      position = end;
      if (!tracker.tryClaim(position)) {
        break;
      }
      for (; number < end; number += stride) {
        Instant time = new Instant(origin + schedule.due(number));
        out.outputWithTimestamp(Events.create(number % stride * NUMBERS + number / stride, time), time);
      }
    }
    return ProcessContinuation.stop();
  }

  /** A claim names the next position that is not claimed. */
  private static final class Tracker extends RestrictionTracker<OffsetRange, Long> {
    private OffsetRange range;
    private long next;

    Tracker(OffsetRange range) {
      this.range = range;
      this.next = range.getFrom();
    }

    @Override
    public boolean tryClaim(Long position) {
      if (next >= range.getTo()) {
        return false;
      }
      next = position;
      return true;
    }

    @Override
    public OffsetRange currentRestriction() {
      return range;
    }

    /** Always a checkpoint, since later events are not due yet. */
    @Override
    public SplitResult<OffsetRange> trySplit(double fractionOfRemainder) {
      if (next >= range.getTo()) {
        return null;
      }
      OffsetRange residual = new OffsetRange(next, range.getTo());
      range = new OffsetRange(range.getFrom(), next);
      return SplitResult.of(range, residual);
    }

    @Override
    public void checkDone() {
      if (next < range.getTo()) {
        throw new IllegalStateException("Events from " + next + " were not claimed in " + range);
      }
    }

    @Override
    public IsBounded isBounded() {
      return IsBounded.UNBOUNDED;
    }
  }
}
