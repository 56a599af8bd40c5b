package sponge.conformance;

import static org.junit.Assert.assertEquals;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.PipelineResult;
import org.apache.beam.sdk.io.TextIO;
import org.apache.beam.sdk.metrics.MetricNameFilter;
import org.apache.beam.sdk.metrics.MetricResult;
import org.apache.beam.sdk.metrics.Metrics;
import org.apache.beam.sdk.metrics.MetricsFilter;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.transforms.Count;
import org.apache.beam.sdk.transforms.FlatMapElements;
import org.apache.beam.sdk.transforms.ToString;
import org.apache.beam.sdk.values.TypeDescriptors;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/** Counts words from file to file with Beam's own client, and nothing of Sponge in the JVM. */
public class PortableRunnerTest {
  @Rule public final TemporaryFolder folder = new TemporaryFolder();

  @Test
  public void countsWordsInLoopback() throws IOException {
    countWords("--defaultEnvironmentType=LOOPBACK");
  }

  @Test
  public void countsWordsInAProcess() throws IOException {
    countWords(
        "--defaultEnvironmentType=PROCESS",
        "--defaultEnvironmentConfig={\"command\": \"" + System.getenv("SPONGE_BIN") + "\"}");
  }

  private void countWords(String... environment) throws IOException {
    Path input = Files.write(folder.newFile().toPath(), List.of("to be or", "not to be"));
    Path output = folder.getRoot().toPath().resolve("counts");
    List<String> arguments = new ArrayList<>(List.of(environment));
    arguments.add("--runner=PortableRunner");
    arguments.add("--jobEndpoint=" + System.getProperty("driver.endpoint"));

    Pipeline pipeline =
        Pipeline.create(PipelineOptionsFactory.fromArgs(arguments.toArray(String[]::new)).create());
    pipeline
        .apply(TextIO.read().from(input.toString()))
        .apply(FlatMapElements.into(TypeDescriptors.strings()).via(PortableRunnerTest::split))
        .apply(Count.perElement())
        .apply(ToString.kvs("="))
        .apply(TextIO.write().to(output.toString()).withoutSharding());
    PipelineResult result = pipeline.run();

    assertEquals(PipelineResult.State.DONE, result.waitUntilFinish());
    assertEquals(
        List.of("be=2", "not=1", "or=1", "to=2"),
        Files.readAllLines(output).stream().sorted().collect(Collectors.toList()));
    MetricsFilter filter =
        MetricsFilter.builder().addNameFilter(MetricNameFilter.named("test", "lines")).build();
    // Beam 2.70's client lists the attempted and the committed value as two counters.
    Set<Long> counts = new HashSet<>();
    for (MetricResult<Long> counter : result.metrics().queryMetrics(filter).getCounters()) {
      counts.add(counter.getAttempted());
    }
    assertEquals(Set.of(2L), counts);
  }

  private static List<String> split(String line) {
    Metrics.counter("test", "lines").inc();
    return List.of(line.split(" "));
  }
}
