package sponge.chaos;

import static org.apache.beam.sdk.values.TypeDescriptors.longs;
import static org.apache.beam.sdk.values.TypeDescriptors.strings;

import java.util.ArrayList;
import java.util.List;
import java.util.LongSummaryStatistics;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.metrics.Metrics;
import org.apache.beam.sdk.options.PipelineOptions;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.transforms.Combine;
import org.apache.beam.sdk.transforms.Contextful;
import org.apache.beam.sdk.transforms.Create;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.FlatMapElements;
import org.apache.beam.sdk.transforms.GroupByKey;
import org.apache.beam.sdk.transforms.MapElements;
import org.apache.beam.sdk.transforms.Max;
import org.apache.beam.sdk.transforms.ParDo;
import org.apache.beam.sdk.transforms.Requirements;
import org.apache.beam.sdk.transforms.Sum;
import org.apache.beam.sdk.transforms.View;
import org.apache.beam.sdk.transforms.WithKeys;
import org.apache.beam.sdk.transforms.windowing.AfterPane;
import org.apache.beam.sdk.transforms.windowing.FixedWindows;
import org.apache.beam.sdk.transforms.windowing.Repeatedly;
import org.apache.beam.sdk.transforms.windowing.Sessions;
import org.apache.beam.sdk.transforms.windowing.SlidingWindows;
import org.apache.beam.sdk.transforms.windowing.Window;
import org.apache.beam.sdk.values.KV;
import org.apache.beam.sdk.values.PCollection;
import org.apache.beam.sdk.values.PCollectionView;
import org.joda.time.Duration;

/** Submits a stream with the results of {@code every_kind_of_state} in tests/kit/stateful.py. */
public final class EveryKindOfState {
  private static final Duration SECOND = Duration.standardSeconds(1);

  /** What the test and the stream agree on. */
  public interface Options extends PipelineOptions {
    String getLimitFile();

    void setLimitFile(String limitFile);

    long getCount();

    void setCount(long count);

    int getRate();

    void setRate(int rate);

    int getKeys();

    void setKeys(int keys);
  }

  private EveryKindOfState() {}

  /** Ends once the job is submitted. */
  public static void main(String[] arguments) {
    Options options = PipelineOptionsFactory.fromArgs(arguments).as(Options.class);
    Pipeline pipeline = Pipeline.create(options);
    List<Integer> partitions = List.of(0, 1, 2, 3);
    var source =
        new Numbers(
            options.getLimitFile(), options.getCount(), options.getRate(), partitions.size());
    PCollection<Long> numbers = pipeline.apply(Create.of(partitions)).apply(ParDo.of(source));
    int keys = options.getKeys();
    PCollection<KV<Long, Long>> pairs =
        numbers.apply(WithKeys.<Long, Long>of(n -> n % keys).withKeyType(longs()));

    pairs.apply(ParDo.of(new Ledger())).apply("Collect ledger", ParDo.of(new Collect()));
    sliding(pairs).apply("Collect sliding", ParDo.of(new Collect()));
    sessions(pairs).apply("Collect sessions", ParDo.of(new Collect()));
    panes(pairs).apply("Collect panes", ParDo.of(new Collect()));
    besideLargest(numbers).apply("Collect side", ParDo.of(new Collect()));
    pipeline.run();
  }

  private static PCollection<String> sliding(PCollection<KV<Long, Long>> pairs) {
    return pairs
        .apply("Slide", Window.into(SlidingWindows.of(SECOND.multipliedBy(2)).every(SECOND)))
        .apply("Group", GroupByKey.create())
        .apply("Summarize", MapElements.into(strings()).via(group -> summary(group.getValue())));
  }

  private static String summary(Iterable<Long> numbers) {
    var all = new LongSummaryStatistics();
    numbers.forEach(all::accept);
    return entry("sliding", all.getMin(), all.getMax(), all.getSum());
  }

  private static PCollection<String> sessions(PCollection<KV<Long, Long>> pairs) {
    return pairs
        .apply("Sessions", Window.into(Sessions.withGapDuration(SECOND)))
        .apply("Combine", Sum.longsPerKey())
        .apply(
            "Label",
            MapElements.into(strings()).via(sum -> entry("session", sum.getKey(), sum.getValue())));
  }

  private static PCollection<String> panes(PCollection<KV<Long, Long>> pairs) {
    var bySevens = Repeatedly.forever(AfterPane.elementCountAtLeast(7));
    return pairs
        .apply(
            "Panes", Window.<KV<Long, Long>>configure().triggering(bySevens).discardingFiredPanes())
        .apply("Gather", GroupByKey.create())
        .apply("Scatter", FlatMapElements.into(strings()).via(pane -> entries(pane.getValue())));
  }

  private static List<String> entries(Iterable<Long> pane) {
    List<String> entries = new ArrayList<>();
    pane.forEach(n -> entries.add(entry("pane", n)));
    return entries;
  }

  private static PCollection<String> besideLargest(PCollection<Long> numbers) {
    PCollection<Long> seconds = numbers.apply("Seconds", Window.into(FixedWindows.of(SECOND)));
    PCollectionView<Long> largest =
        seconds.apply(Combine.globally(Max.ofLongs()).withoutDefaults()).apply(View.asSingleton());
    Contextful<Contextful.Fn<Long, String>> compare =
        Contextful.fn(
            (n, context) -> entry("side", n, context.sideInput(largest)),
            Requirements.requiresSideInputs(largest));
    return seconds.apply("Compare", MapElements.into(strings()).via(compare));
  }

  /** A result, as a JSON list. */
  static String entry(String kind, long... values) {
    StringBuilder text = new StringBuilder("[\"" + kind + "\"");
    for (long value : values) {
      text.append(',').append(value);
    }
    return text.append(']').toString();
  }

  /** Keeps its input in the metrics that tests/kit/outputs.py reads. */
  private static final class Collect extends DoFn<String, Void> {
    private static final long serialVersionUID = 1;

    @ProcessElement
    public void process(@Element String entry) {
      Metrics.stringSet("test", "results").add(entry);
      Metrics.counter("test", "result_count").inc();
    }
  }
}
