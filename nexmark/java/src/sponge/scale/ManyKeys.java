package sponge.scale;

import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.PipelineResult;
import org.apache.beam.sdk.metrics.Counter;
import org.apache.beam.sdk.metrics.MetricResult;
import org.apache.beam.sdk.metrics.Metrics;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.state.TimeDomain;
import org.apache.beam.sdk.state.Timer;
import org.apache.beam.sdk.state.TimerSpec;
import org.apache.beam.sdk.state.TimerSpecs;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.GroupByKey;
import org.apache.beam.sdk.transforms.Impulse;
import org.apache.beam.sdk.transforms.ParDo;
import org.apache.beam.sdk.transforms.windowing.Sessions;
import org.apache.beam.sdk.transforms.windowing.Window;
import org.apache.beam.sdk.values.KV;
import org.apache.beam.sdk.values.PCollection;
import org.joda.time.Duration;
import org.joda.time.Instant;
import sponge.beam.SpongePipelineOptions;
import sponge.beam.SpongeRunner;

/**
 * Opens a session or sets a timer for each of many keys. All stay open until the stream ends.
 *
 * <p>It prints lines of a name and a number: the job's counters, and its {@code milliseconds}.
 */
public final class ManyKeys {
  private static final Duration BEYOND_THE_STREAM = Duration.standardDays(1);
  private static final Counter RESULTS = Metrics.counter("scale", "results");
  private static final Counter SUM = Metrics.counter("scale", "sum");

  /** What each key has. */
  public enum Kind {
    SESSIONS,
    TIMERS
  }

  /** The driver's settings. */
  public interface Options extends SpongePipelineOptions {
    Kind getKind();

    void setKind(Kind kind);

    long getKeys();

    void setKeys(long count);
  }

  private static final class CountSession extends DoFn<KV<Long, Iterable<Long>>, Void> {
    private static final long serialVersionUID = 1;

    @ProcessElement
    public void process(@Element KV<Long, Iterable<Long>> session) {
      RESULTS.inc();
      for (long number : session.getValue()) {
        if (Keys.keyOf(number) != session.getKey()) {
          throw new IllegalStateException(number + " is under the key " + session.getKey());
        }
        SUM.inc(number);
      }
    }
  }

  private static final class Expire extends DoFn<KV<Long, Long>, Void> {
    private static final long serialVersionUID = 1;

    @TimerId("end")
    private final TimerSpec end = TimerSpecs.timer(TimeDomain.EVENT_TIME);

    @ProcessElement
    public void process(@Timestamp Instant time, @TimerId("end") Timer timer) {
      timer.set(time.plus(BEYOND_THE_STREAM));
    }

    @OnTimer("end")
    public void expire(@Key Long key) {
      RESULTS.inc();
      SUM.inc(Keys.numberOf(key));
    }
  }

  private ManyKeys() {}

  public static void main(String[] args) {
    Options options = PipelineOptionsFactory.fromArgs(args).as(Options.class);
    options.setRunner(SpongeRunner.class);
    options.setStreaming(true);
    Pipeline pipeline = Pipeline.create(options);
    PCollection<KV<Long, Long>> pairs =
        pipeline.apply(Impulse.create()).apply(ParDo.of(new Keys(options.getKeys())));
    if (options.getKind() == Kind.TIMERS) {
      pairs.apply(ParDo.of(new Expire()));
    } else {
      pairs
          .apply(Window.into(Sessions.withGapDuration(BEYOND_THE_STREAM)))
          .apply(GroupByKey.create())
          .apply(ParDo.of(new CountSession()));
    }

    PipelineResult result = pipeline.run();
    long started = System.nanoTime();
    result.waitUntilFinish();
    System.out.println("milliseconds " + (System.nanoTime() - started) / 1_000_000);
    for (MetricResult<Long> counter : result.metrics().allMetrics().getCounters()) {
      System.out.println(counter.getName().getName() + " " + counter.getCommitted());
    }
    System.exit(0);
  }
}
