package sponge.beam;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Supplier;
import org.apache.beam.model.jobmanagement.v1.JobApi;
import org.apache.beam.model.pipeline.v1.MetricsApi.MonitoringInfo;
import org.apache.beam.runners.core.metrics.MonitoringInfoConstants.Labels;
import org.apache.beam.runners.core.metrics.MonitoringInfoConstants.TypeUrns;
import org.apache.beam.runners.core.metrics.MonitoringInfoEncodings;
import org.apache.beam.sdk.metrics.BoundedTrieResult;
import org.apache.beam.sdk.metrics.DistributionResult;
import org.apache.beam.sdk.metrics.GaugeResult;
import org.apache.beam.sdk.metrics.MetricFiltering;
import org.apache.beam.sdk.metrics.MetricKey;
import org.apache.beam.sdk.metrics.MetricName;
import org.apache.beam.sdk.metrics.MetricQueryResults;
import org.apache.beam.sdk.metrics.MetricResult;
import org.apache.beam.sdk.metrics.MetricResults;
import org.apache.beam.sdk.metrics.MetricsFilter;
import org.apache.beam.sdk.metrics.StringSetResult;
import org.apache.beam.sdk.util.HistogramData;
import org.apache.beam.vendor.grpc.v1p69p0.com.google.protobuf.ByteString;

/** Shows the service's monitoring infos as Beam's metric results. The service aggregates them. */
final class SpongeMetricResults extends MetricResults {
  private static final Kind<Long> COUNTERS =
      new Kind<>(TypeUrns.SUM_INT64_TYPE, MonitoringInfoEncodings::decodeInt64Counter, any -> 0L);
  private static final Kind<DistributionResult> DISTRIBUTIONS =
      new Kind<>(
          TypeUrns.DISTRIBUTION_INT64_TYPE,
          payload -> MonitoringInfoEncodings.decodeInt64Distribution(payload).extractResult(),
          any -> DistributionResult.IDENTITY_ELEMENT);
  private static final Kind<GaugeResult> GAUGES =
      new Kind<>(
          TypeUrns.LATEST_INT64_TYPE,
          payload -> MonitoringInfoEncodings.decodeInt64Gauge(payload).extractResult(),
          any -> GaugeResult.empty());
  private static final Kind<StringSetResult> STRING_SETS =
      new Kind<>(
          TypeUrns.SET_STRING_TYPE,
          payload -> MonitoringInfoEncodings.decodeStringSet(payload).extractResult(),
          any -> StringSetResult.empty());
  private static final Kind<BoundedTrieResult> BOUNDED_TRIES =
      new Kind<>(
          TypeUrns.BOUNDED_TRIE_TYPE,
          payload -> MonitoringInfoEncodings.decodeBoundedTrie(payload).extractResult(),
          any -> BoundedTrieResult.empty());
  private static final Kind<HistogramData> HISTOGRAMS =
      new Kind<>(
          TypeUrns.HISTOGRAM_TYPE,
          MonitoringInfoEncodings::decodeInt64Histogram,
          attempted -> new HistogramData(attempted.getBucketType()));

  private final Supplier<JobApi.MetricResults> source;

  SpongeMetricResults(Supplier<JobApi.MetricResults> source) {
    this.source = source;
  }

  @Override
  public MetricQueryResults queryMetrics(MetricsFilter filter) {
    JobApi.MetricResults metrics = source.get();
    return MetricQueryResults.create(
        COUNTERS.select(metrics, filter),
        DISTRIBUTIONS.select(metrics, filter),
        GAUGES.select(metrics, filter),
        STRING_SETS.select(metrics, filter),
        BOUNDED_TRIES.select(metrics, filter),
        HISTOGRAMS.select(metrics, filter));
  }

  private static final class Kind<T> {
    private final String type;
    private final Function<ByteString, T> decode;

    /** Gives the committed value of a metric that has only been attempted. */
    private final Function<T, T> emptyLike;

    Kind(String type, Function<ByteString, T> decode, Function<T, T> emptyLike) {
      this.type = type;
      this.decode = decode;
      this.emptyLike = emptyLike;
    }

    List<MetricResult<T>> select(JobApi.MetricResults metrics, MetricsFilter filter) {
      Map<MetricKey, T> committed = values(metrics.getCommittedList(), filter);
      Map<MetricKey, T> attempted = values(metrics.getAttemptedList(), filter);
      committed.forEach(attempted::putIfAbsent);
      List<MetricResult<T>> results = new ArrayList<>();
      attempted.forEach(
          (key, value) ->
              results.add(
                  MetricResult.create(
                      key, committed.getOrDefault(key, emptyLike.apply(value)), value)));
      return results;
    }

    private Map<MetricKey, T> values(List<MonitoringInfo> infos, MetricsFilter filter) {
      Map<MetricKey, T> values = new LinkedHashMap<>();
      for (MonitoringInfo info : infos) {
        Map<String, String> labels = info.getLabelsMap();
        String namespace = labels.getOrDefault(Labels.NAMESPACE, "");
        String name = labels.getOrDefault(Labels.NAME, "");
        // System metrics, such as element counts, have no name in Beam's Java API.
        if (info.getType().equals(type) && !namespace.isEmpty() && !name.isEmpty()) {
          MetricKey key =
              MetricKey.create(labels.get(Labels.PTRANSFORM), MetricName.named(namespace, name));
          if (MetricFiltering.matches(filter, key)) {
            values.put(key, decode.apply(info.getPayload()));
          }
        }
      }
      return values;
    }
  }
}
