package sponge.nexmark;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.FileOutputStream;
import java.io.IOException;
import java.lang.reflect.Method;
import java.util.HashMap;
import java.util.Map;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.PipelineResult;
import org.apache.beam.sdk.io.Read;
import org.apache.beam.sdk.nexmark.NexmarkConfiguration;
import org.apache.beam.sdk.nexmark.NexmarkLauncher;
import org.apache.beam.sdk.nexmark.NexmarkOptions;
import org.apache.beam.sdk.nexmark.NexmarkUtils;
import org.apache.beam.sdk.nexmark.queries.NexmarkQuery;
import org.apache.beam.sdk.nexmark.queries.Query10;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.ParDo;
import org.joda.time.Instant;

/**
 * Runs one of the suite's queries at a fixed rate, under the suite's options. The first line of
 * {@code --outputPath} is when the first event was due. Each other has a second of event time, a
 * latency in milliseconds, and a count of results.
 */
public final class Latency {
  /** What the suite's launcher tells Query 10. */
  private static final int LOG_WORKERS = 5;

  private Latency() {}

  /** Takes the suite's options. */
  public static void main(String[] arguments) throws ReflectiveOperationException {
    NexmarkOptions options = PipelineOptionsFactory.fromArgs(arguments).as(NexmarkOptions.class);
    NexmarkConfiguration configuration = NexmarkConfiguration.DEFAULT.copy();
    configuration.overrideFromOptions(options);
    // The launcher alone knows the queries by name.
    Method lookUp = NexmarkLauncher.class.getDeclaredMethod("getNexmarkQuery");
    lookUp.setAccessible(true);
    var query = (NexmarkQuery<?>) lookUp.invoke(new NexmarkLauncher<>(options, configuration));

    Pipeline pipeline = Pipeline.create(options);
    NexmarkUtils.setupPipeline(configuration.coderStrategy, pipeline);
    if (query.getTransform().needsSideInput()) {
      query.getTransform().setSideInput(NexmarkUtils.prepareSideInput(pipeline, configuration));
    }
    if (query.getTransform() instanceof Query10) {
      ((Query10) query.getTransform()).setMaxNumWorkers(LOG_WORKERS);
    }
    pipeline
        .apply(Read.from(new PacedSource(configuration, null)))
        .apply(query)
        .apply(ParDo.of(new Stopwatch(options.getOutputPath())));
    System.exit(pipeline.run().waitUntilFinish() == PipelineResult.State.DONE ? 0 : 1);
  }

  private static final class Stopwatch extends DoFn<Object, Void> {
    private static final long serialVersionUID = 1;

    private final String file;

    /** By the second in the upper half of the key, and the latency in the lower. */
    private transient Map<Long, Integer> counts;

    Stopwatch(String file) {
      this.file = file;
    }

    @StartBundle
    public void start() {
      counts = new HashMap<>();
    }

    @ProcessElement
    public void count(@Timestamp Instant due) {
      long latency = System.currentTimeMillis() - due.getMillis();
      // The end of the input closes windows before their time.
      if (latency >= 0) {
        counts.merge(due.getMillis() / 1000 << 32 | latency, 1, Integer::sum);
      }
    }

    @FinishBundle
    public void write() throws IOException {
      StringBuilder lines = new StringBuilder();
      counts.forEach(
          (key, count) -> lines.append((key >>> 32) + " " + key.intValue() + " " + count + "\n"));
      if (!counts.isEmpty()) {
        // In one write. Files.writeString makes several, between which other bundles would append.
        try (var out = new FileOutputStream(file, true)) {
          out.write(lines.toString().getBytes(UTF_8));
        }
      }
    }
  }
}
