package sponge.chaos;

import static sponge.chaos.EveryKindOfState.entry;

import org.apache.beam.sdk.coders.VarLongCoder;
import org.apache.beam.sdk.metrics.Metrics;
import org.apache.beam.sdk.state.BagState;
import org.apache.beam.sdk.state.CombiningState;
import org.apache.beam.sdk.state.StateSpec;
import org.apache.beam.sdk.state.StateSpecs;
import org.apache.beam.sdk.state.TimeDomain;
import org.apache.beam.sdk.state.Timer;
import org.apache.beam.sdk.state.TimerSpec;
import org.apache.beam.sdk.state.TimerSpecs;
import org.apache.beam.sdk.state.ValueState;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.Sum;
import org.apache.beam.sdk.transforms.windowing.GlobalWindow;
import org.apache.beam.sdk.values.KV;
import org.apache.beam.vendor.grpc.v1p69p0.io.grpc.InternalConfiguratorRegistry;
import org.joda.time.Duration;
import org.joda.time.Instant;

/**
 * Numbers the elements of each key, and sums them when the input ends. Meanwhile a timer moves them
 * from a bag into the sum, so that state is cleared and timers fire throughout.
 */
final class Ledger extends DoFn<KV<Long, Long>, String> {
  private static final long serialVersionUID = 1;

  @StateId("position")
  private final StateSpec<ValueState<Long>> positionSpec = StateSpecs.value(VarLongCoder.of());

  @StateId("recent")
  private final StateSpec<BagState<Long>> recentSpec = StateSpecs.bag(VarLongCoder.of());

  @StateId("total")
  private final StateSpec<CombiningState<Long, long[], Long>> totalSpec =
      StateSpecs.combining(Sum.ofLongs());

  @TimerId("fold")
  private final TimerSpec foldSpec = TimerSpecs.timer(TimeDomain.EVENT_TIME);

  @TimerId("end")
  private final TimerSpec endSpec = TimerSpecs.timer(TimeDomain.EVENT_TIME);

  @ProcessElement
  public void process(
      @Element KV<Long, Long> element,
      @Timestamp Instant timestamp,
      @StateId("position") ValueState<Long> position,
      @StateId("recent") BagState<Long> recent,
      @TimerId("fold") Timer fold,
      @TimerId("end") Timer end,
      OutputReceiver<String> out) {
    Long last = position.read();
    long next = last == null ? 0 : last + 1;
    position.write(next);
    out.output(entry("position", element.getKey(), next));
    if (last == null) {
      end.set(GlobalWindow.INSTANCE.maxTimestamp());
    }
    if (recent.isEmpty().read()) {
      fold.set(timestamp.plus(Duration.standardSeconds(1)));
    }
    recent.add(element.getValue());
    // That is how Sponge's runner gets at the state channel.
    if (!InternalConfiguratorRegistry.getConfigurators().isEmpty()) {
      Metrics.counter("test", "tuned").inc();
    }
  }

  @OnTimer("fold")
  public void fold(
      @StateId("recent") BagState<Long> recent,
      @StateId("total") CombiningState<Long, long[], Long> total) {
    recent.read().forEach(total::add);
    recent.clear();
  }

  @OnTimer("end")
  public void end(
      @Key Long key,
      @StateId("total") CombiningState<Long, long[], Long> total,
      OutputReceiver<String> out) {
    out.output(entry("total", key, total.read()));
  }
}
