package sponge.nexmark;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.apache.beam.sdk.coders.Coder;
import org.apache.beam.sdk.io.UnboundedSource;
import org.apache.beam.sdk.nexmark.NexmarkConfiguration;
import org.apache.beam.sdk.nexmark.NexmarkOptions;
import org.apache.beam.sdk.nexmark.model.Event;
import org.apache.beam.sdk.nexmark.sources.generator.Generator;
import org.apache.beam.sdk.nexmark.sources.generator.GeneratorCheckpoint;
import org.apache.beam.sdk.nexmark.sources.generator.GeneratorConfig;
import org.apache.beam.sdk.options.PipelineOptions;
import org.apache.beam.sdk.transforms.windowing.BoundedWindow;
import org.joda.time.Instant;

/**
 * The suite's events, each available once the clock has reached its timestamp.
 *
 * <p>The suite's own rate limit counts from whenever each generator is first read, so under it a
 * timestamp does not say when an event was due.
 */
final class PacedSource extends UnboundedSource<Event, GeneratorCheckpoint> {
  private static final long serialVersionUID = 1;

  private final NexmarkConfiguration configuration;

  /** Null until the source is split, which starts the clock. */
  private final GeneratorConfig share;

  PacedSource(NexmarkConfiguration configuration, GeneratorConfig share) {
    this.configuration = configuration;
    this.share = share;
  }

  @Override
  public List<PacedSource> split(int desired, PipelineOptions options) throws IOException {
    if (share != null) {
      return List.of(this);
    }
    long origin = System.currentTimeMillis();
    Files.writeString(Path.of(options.as(NexmarkOptions.class).getOutputPath()), origin + "\n");
    var all = new GeneratorConfig(configuration, origin, 0, configuration.numEvents, 0);
    List<PacedSource> parts = new ArrayList<>();
    for (GeneratorConfig part : all.split(configuration.numEventGenerators)) {
      parts.add(new PacedSource(configuration, part));
    }
    return parts;
  }

  @Override
  public UnboundedReader<Event> createReader(PipelineOptions options, GeneratorCheckpoint mark) {
    return new Reader(mark == null ? new Generator(share) : mark.toGenerator(share));
  }

  @Override
  public Coder<GeneratorCheckpoint> getCheckpointMarkCoder() {
    return GeneratorCheckpoint.CODER_INSTANCE;
  }

  @Override
  public Coder<Event> getOutputCoder() {
    return Event.CODER;
  }

  private final class Reader extends UnboundedReader<Event> {
    private final Generator generator;
    private Generator.NextEvent current;

    Reader(Generator generator) {
      this.generator = generator;
    }

    private long nextDue() {
      long number = share.nextEventNumber(generator.getNextEventId() - share.getStartEventId());
      return share.timestampAndInterEventDelayUsForEvent(number).getKey();
    }

    @Override
    public boolean start() {
      return advance();
    }

    @Override
    public boolean advance() {
      if (!generator.hasNext() || nextDue() > System.currentTimeMillis()) {
        return false;
      }
      current = generator.nextEvent();
      return true;
    }

    @Override
    public Event getCurrent() {
      return current.event;
    }

    @Override
    public Instant getCurrentTimestamp() {
      return new Instant(current.eventTimestamp);
    }

    @Override
    public Instant getWatermark() {
      if (!generator.hasNext()) {
        return BoundedWindow.TIMESTAMP_MAX_VALUE;
      }
      return new Instant(Math.min(nextDue(), System.currentTimeMillis()));
    }

    @Override
    public GeneratorCheckpoint getCheckpointMark() {
      return generator.toCheckpoint();
    }

    @Override
    public PacedSource getCurrentSource() {
      return PacedSource.this;
    }

    @Override
    public void close() {}
  }
}
