package sponge.beam;

import java.util.ArrayList;
import java.util.List;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.PipelineResult;
import org.apache.beam.sdk.metrics.MetricNameFilter;
import org.apache.beam.sdk.metrics.MetricQueryResults;
import org.apache.beam.sdk.metrics.MetricResult;
import org.apache.beam.sdk.metrics.MetricsFilter;
import org.apache.beam.sdk.options.PipelineOptionsFactory;

/** Helpers for tests that run a pipeline on a private service, from {@code $SPONGE_BIN}. */
final class Pipelines {
  static final String NAMESPACE = "test";
  static final String LOOPBACK = "--defaultEnvironmentType=LOOPBACK";

  private Pipelines() {}

  static Pipeline create(String runner, String... more) {
    List<String> arguments = new ArrayList<>(List.of(more));
    arguments.add("--runner=" + runner);
    return Pipeline.create(
        PipelineOptionsFactory.fromArgs(arguments.toArray(String[]::new)).withValidation().create());
  }

  static MetricQueryResults metric(PipelineResult result, String name) {
    return result
        .metrics()
        .queryMetrics(
            MetricsFilter.builder().addNameFilter(MetricNameFilter.named(NAMESPACE, name)).build());
  }

  static long committed(PipelineResult result, String counter) {
    long sum = 0;
    for (MetricResult<Long> step : metric(result, counter).getCounters()) {
      sum += step.getCommitted();
    }
    return sum;
  }
}
