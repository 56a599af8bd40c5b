package sponge.burst;

import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import org.apache.beam.sdk.nexmark.model.Event;
import org.apache.beam.sdk.transforms.DoFn;

/** Passes each event on after a wait. As in work.py, the waits of a process take turns. */
final class Wait extends DoFn<Event, Event> {
  private static final long serialVersionUID = 1;
  private static final Lock CORE = new ReentrantLock(true);

  /** Shorter waits are added up. */
  private static final long LEAST_MICROS = 10_000;

  private final long micros;
  private transient long owed;

  Wait(long micros) {
    this.micros = micros;
  }

  @ProcessElement
  public void process(@Element Event event, OutputReceiver<Event> out) throws InterruptedException {
    owed += micros;
    if (owed >= LEAST_MICROS) {
      pay();
    }
    out.output(event);
  }

  @FinishBundle
  public void pay() throws InterruptedException {
    if (owed == 0) {
      return;
    }
    CORE.lock();
    try {
      TimeUnit.MICROSECONDS.sleep(owed);
    } finally {
      CORE.unlock();
    }
    owed = 0;
  }
}
