package sponge.burst;

import java.io.IOException;
import java.io.Serializable;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;

/** When each event is due, counted from an origin that the driver announces in a file. */
final class Schedule implements Serializable {
  private static final long serialVersionUID = 1;
  private static final long TICK_MILLIS = 250;

  /** The number of each tick's first event, and then the number of events. */
  private final long[] firsts;

  private final String originFile;
  private long origin;

  Schedule(String firsts, String originFile) {
    this.firsts = Arrays.stream(firsts.split(",")).mapToLong(Long::parseLong).toArray();
    this.originFile = originFile;
  }

  long events() {
    return firsts[firsts.length - 1];
  }

  /** Milliseconds since the epoch, or 0 before the announcement. */
  long origin() throws IOException {
    if (origin == 0 && Files.exists(Path.of(originFile))) {
      origin = Long.parseLong(Files.readString(Path.of(originFile)));
    }
    return origin;
  }

  /** Milliseconds after the origin. */
  long due(long number) {
    int found = Arrays.binarySearch(firsts, number);
    int tick = found >= 0 ? found : -found - 2;
    while (firsts[tick + 1] == number) {
      tick++;
    }
    long events = firsts[tick + 1] - firsts[tick];
    return tick * TICK_MILLIS + (number - firsts[tick]) * TICK_MILLIS / events;
  }
}
