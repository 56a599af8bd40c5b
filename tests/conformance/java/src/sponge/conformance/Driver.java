package sponge.conformance;

import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.regex.Pattern;
import org.junit.runner.Description;
import org.junit.runner.JUnitCore;
import org.junit.runner.Request;
import org.junit.runner.Result;
import org.junit.runner.notification.Failure;

/**
 * Runs JUnit tests in this JVM and prints a line for each, in the form that ci/suite.sh describes.
 * Whatever the tests print goes to standard error.
 *
 * <p>The arguments are {@code validates-runner JAR} or {@code classes NAME...}. Settings are the
 * system properties {@code driver.*}.
 */
public final class Driver {
  /** Time for the runner to cancel the job of a test that has timed out. */
  private static final long GRACE_SECONDS = 20;

  private final PrintStream lines = System.out;
  private final String mode = System.getProperty("driver.mode");
  private final Pattern pattern = Pattern.compile(System.getProperty("driver.pattern", ""));
  private final Path failures = Path.of(System.getProperty("driver.failures"));
  private final long timeoutSeconds = Long.getLong("driver.timeout");
  private final Map<String, String> exclusions = new HashMap<>();

  private Driver() throws IOException {
    Path file = Path.of(System.getProperty("driver.exclusions"));
    for (String line : Files.readAllLines(file)) {
      if (line.isBlank() || line.startsWith("#")) {
        continue;
      }
      String[] fields = line.strip().split(" +", 3);
      if (fields.length < 3) {
        throw new IOException(file + ": want MODE TEST REASON, got: " + line);
      }
      if (fields[0].equals(mode) || fields[0].equals("all")) {
        exclusions.put(fields[1], fields[2]);
      }
    }
  }

  public static void main(String[] arguments) {
    int status = 0;
    try {
      Driver driver = new Driver();
      System.setOut(System.err);
      driver.runAll(
          arguments[0].equals("validates-runner")
              ? Discovery.validatesRunner(Path.of(arguments[1]), Integer.getInteger("driver.every"))
              : Discovery.classes(List.of(arguments).subList(1, arguments.length)));
    } catch (Exception | LinkageError e) {
      e.printStackTrace();
      status = 1;
    }
    // Abandoned tests may still have threads.
    System.exit(status);
  }

  /** The tests of one class run in turn, since they share its static fields. */
  private void runAll(List<List<Description>> classes) throws Exception {
    List<Callable<Void>> tasks = new ArrayList<>();
    for (List<Description> tests : classes) {
      tasks.add(
          () -> {
            for (Description test : tests) {
              if (pattern.matcher(name(test)).find()) {
                run(test);
              }
            }
            return null;
          });
    }
    ExecutorService pool = Executors.newFixedThreadPool(Integer.getInteger("driver.parallel", 1));
    for (Future<Void> task : pool.invokeAll(tasks)) {
      task.get();
    }
  }

  private void run(Description test) throws IOException, InterruptedException, ExecutionException {
    String name = name(test);
    if (exclusions.containsKey(name)) {
      print("SKIP", name, exclusions.get(name));
      return;
    }

    System.err.println("=== " + name);
    long start = System.nanoTime();
    Request request = Request.aClass(test.getTestClass()).filterWith(test);
    FutureTask<Result> task = new FutureTask<>(() -> new JUnitCore().run(request));
    Thread thread = new Thread(task, name);
    thread.start();
    Result result;
    try {
      result = task.get(timeoutSeconds, TimeUnit.SECONDS);
    } catch (TimeoutException e) {
      fail(name, start, "timed out", threadDump());
      TimeUnit.SECONDS.timedJoin(thread, GRACE_SECONDS);
      thread.interrupt();
      return;
    }

    if (!result.wasSuccessful()) {
      StringBuilder traces = new StringBuilder();
      for (Failure failure : result.getFailures()) {
        traces.append(failure.getTrace()).append('\n');
      }
      fail(name, start, result.getFailures().get(0).getException().toString(), traces.toString());
    } else if (result.getIgnoreCount() > 0) {
      print("SKIP", name, "marked @Ignore");
    } else if (result.getAssumptionFailureCount() > 0) {
      print("SKIP", name, "an assumption of the test does not hold");
    } else {
      print("PASS", name, elapsed(start));
    }
  }

  private void fail(String name, long start, String cause, String report) throws IOException {
    Files.writeString(failures.resolve(mode + "-" + name + ".txt"), report);
    print("FAIL", name, String.format("%s %.300s", elapsed(start), cause.replaceAll("\\s+", " ")));
  }

  private void print(String outcome, String name, String detail) {
    lines.println(String.join(" ", outcome, mode, name, detail));
  }

  /** For example {@code ParDoTest.StateTests.testBagState}: one word, and fit for a file's name. */
  private static String name(Description test) {
    String type = test.getClassName().replaceFirst(".*\\.", "").replace('$', '.');
    return (type + "." + test.getMethodName()).replaceAll("[^\\w.]+", "_");
  }

  private static String elapsed(long start) {
    return String.format(Locale.ROOT, "%.1fs", (System.nanoTime() - start) / 1e9);
  }

  private static String threadDump() {
    StringBuilder dump = new StringBuilder("The test timed out. The JVM's threads:\n");
    Thread.getAllStackTraces()
        .forEach(
            (thread, frames) -> {
              dump.append('\n').append(thread.getName()).append('\n');
              for (StackTraceElement frame : frames) {
                dump.append("\tat ").append(frame).append('\n');
              }
            });
    return dump.toString();
  }
}
