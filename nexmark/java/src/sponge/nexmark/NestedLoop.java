package sponge.nexmark;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;

/** ScaleJoin's benchmark as a plain loop on one thread. Row n of each side is at n milliseconds. */
public final class NestedLoop {
  private NestedLoop() {}

  /**
   * Takes a file of the columns x, y, a and b, then "band" or "circle", and the window. Prints the
   * matches, a digest of them, the comparisons, and the nanoseconds that those took.
   */
  public static void main(String[] arguments) throws IOException {
    FloatBuffer file = ByteBuffer.wrap(Files.readAllBytes(Path.of(arguments[0]))).asFloatBuffer();
    int rows = file.remaining() / 4;
    float[][] columns = new float[4][rows];
    for (float[] column : columns) {
      file.get(column);
    }
    boolean isBand = arguments[1].equals("band");
    int window = Integer.parseInt(arguments[2]);
    long[] totals = new long[3];
    long started = System.nanoTime();
    for (int left = 0; left < rows; left++) {
      probe(columns, left, Math.max(0, left - window), Math.min(rows, left + window + 1), isBand, totals);
    }
    long nanos = System.nanoTime() - started;
    System.out.println(totals[0] + " " + totals[1] + " " + totals[2] + " " + nanos);
  }

  private static void probe(
      float[][] columns, int left, int from, int to, boolean isBand, long[] totals) {
    float x = columns[0][left];
    float y = columns[1][left];
    float[] a = columns[2];
    float[] b = columns[3];
    for (int right = from; right < to; right++) {
      float dx = x - a[right];
      float dy = y - b[right];
      if (isBand ? Math.abs(dx) <= 10 && Math.abs(dy) <= 10 : dx * dx + dy * dy <= 100) {
        totals[0]++;
        totals[1] += left + 3L * right;
      }
    }
    totals[2] += to - from;
  }
}
