package sponge.beam;

import static org.junit.Assert.assertEquals;

import java.util.List;
import org.apache.beam.model.jobmanagement.v1.JobApi;
import org.apache.beam.model.pipeline.v1.MetricsApi.MonitoringInfo;
import org.apache.beam.runners.core.metrics.MonitoringInfoConstants.Labels;
import org.apache.beam.runners.core.metrics.MonitoringInfoConstants.TypeUrns;
import org.apache.beam.runners.core.metrics.MonitoringInfoEncodings;
import org.apache.beam.sdk.metrics.MetricKey;
import org.apache.beam.sdk.metrics.MetricName;
import org.apache.beam.sdk.metrics.MetricResult;
import org.apache.beam.sdk.metrics.MetricResults;
import org.apache.beam.sdk.metrics.MetricsFilter;
import org.junit.Test;

/** Checks how monitoring infos are paired and filtered. */
public class SpongeMetricResultsTest {
  private final JobApi.MetricResults.Builder reported = JobApi.MetricResults.newBuilder();
  private final MetricResults results = new SpongeMetricResults(reported::build);

  private static MonitoringInfo.Builder counter(String step, long value) {
    return MonitoringInfo.newBuilder()
        .setType(TypeUrns.SUM_INT64_TYPE)
        .putLabels(Labels.PTRANSFORM, step)
        .putLabels(Labels.NAMESPACE, "shop")
        .putLabels(Labels.NAME, "orders")
        .setPayload(MonitoringInfoEncodings.encodeInt64Counter(value));
  }

  private static MetricResult<Long> result(String step, long committed, long attempted) {
    MetricKey key = MetricKey.create(step, MetricName.named("shop", "orders"));
    return MetricResult.create(key, Long.valueOf(committed), Long.valueOf(attempted));
  }

  @Test
  public void pairsAttemptedAndCommittedValuesByStep() {
    reported.addAttempted(counter("Read", 5)).addAttempted(counter("Write", 2));
    reported.addCommitted(counter("Read", 3));
    assertEquals(
        List.of(result("Read", 3, 5), result("Write", 0, 2)), results.allMetrics().getCounters());
  }

  @Test
  public void takesWhatWasCommittedAsAttempted() {
    reported.addCommitted(counter("Read", 3));
    assertEquals(List.of(result("Read", 3, 3)), results.allMetrics().getCounters());
  }

  @Test
  public void filtersByPartOfAStepsName() {
    reported.addAttempted(counter("Load/Parse", 1)).addAttempted(counter("Save/Format", 2));
    assertEquals(
        List.of(result("Load/Parse", 0, 1)),
        results.queryMetrics(MetricsFilter.builder().addStep("Parse").build()).getCounters());
  }

  @Test
  public void leavesOutSystemMetrics() {
    reported.addAttempted(counter("Read", 1).removeLabels(Labels.NAME));
    assertEquals(List.of(), results.allMetrics().getCounters());
  }
}
