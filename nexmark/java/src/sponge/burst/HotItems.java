package sponge.burst;

import java.util.List;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.nexmark.model.AuctionCount;
import org.apache.beam.sdk.nexmark.model.Bid;
import org.apache.beam.sdk.nexmark.model.Event;
import org.apache.beam.sdk.nexmark.queries.NexmarkQueryUtil;
import org.apache.beam.sdk.nexmark.queries.Query5;
import org.apache.beam.sdk.options.Description;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.transforms.Combine;
import org.apache.beam.sdk.transforms.Count;
import org.apache.beam.sdk.transforms.DoFn;
import org.apache.beam.sdk.transforms.Impulse;
import org.apache.beam.sdk.transforms.ParDo;
import org.apache.beam.sdk.transforms.windowing.SlidingWindows;
import org.apache.beam.sdk.transforms.windowing.Window;
import org.apache.beam.sdk.values.KV;
import org.joda.time.Duration;
import sponge.beam.SpongePipelineOptions;
import sponge.beam.SpongePipelineResult;
import sponge.beam.SpongeRunner;

/**
 * Submits NEXMark's query 5, prints the job's id and leaves the job running.
 *
 * <p>The query is put together from Beam's parts, since {@link Query5} itself cannot be serialized
 * without Google Cloud's libraries.
 */
public final class HotItems {
  /** The driver's settings. */
  public interface Options extends SpongePipelineOptions {
    @Description("The number of each tick's first event, and then the number of events.")
    String getSchedule();

    void setSchedule(String firsts);

    String getOriginFile();

    void setOriginFile(String path);

    int getRestrictions();

    void setRestrictions(int count);

    long getWaitMicros();

    void setWaitMicros(long micros);

    long getWindowSizeSec();

    void setWindowSizeSec(long seconds);

    long getWindowPeriodSec();

    void setWindowPeriodSec(long seconds);
  }

  /** Takes the greatest count, with the auctions that reach it. */
  private static final class EachAuction extends DoFn<KV<Long, List<Long>>, AuctionCount> {
    private static final long serialVersionUID = 1;

    @ProcessElement
    public void process(@Element KV<Long, List<Long>> top, OutputReceiver<AuctionCount> out) {
      top.getValue().forEach(auction -> out.output(new AuctionCount(auction, top.getKey())));
    }
  }

  private HotItems() {}

  public static void main(String[] args) {
    Options options = PipelineOptionsFactory.fromArgs(args).as(Options.class);
    options.setRunner(SpongeRunner.class);
    options.setStreaming(true);
    Schedule schedule = new Schedule(options.getSchedule(), options.getOriginFile());
    Generate source = new Generate(schedule, options.getRestrictions());
    SlidingWindows windows =
        SlidingWindows.of(Duration.standardSeconds(options.getWindowSizeSec()))
            .every(Duration.standardSeconds(options.getWindowPeriodSec()));

    Pipeline pipeline = Pipeline.create(options);
    pipeline
        .apply(Impulse.create())
        .apply(ParDo.of(source))
        .setCoder(Event.CODER)
        .apply(ParDo.of(new Wait(options.getWaitMicros())))
        .setCoder(Event.CODER)
        .apply(NexmarkQueryUtil.JUST_BIDS)
        .setCoder(Bid.CODER)
        .apply(Window.into(windows))
        .apply(NexmarkQueryUtil.BID_TO_AUCTION)
        .apply(Count.perElement())
        .apply(Combine.globally(new Query5.TopCombineFn()).withoutDefaults())
        .apply(ParDo.of(new EachAuction()))
        .setCoder(AuctionCount.CODER)
        .apply(ParDo.of(new Receipts(schedule)));
    System.out.println(((SpongePipelineResult) pipeline.run()).getJobId());
    System.exit(0);
  }
}
