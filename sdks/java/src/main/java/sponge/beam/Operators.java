package sponge.beam;

import java.util.List;
import java.util.Map;

/** SQL, and the operators of SPADE and ScaleJoin. Expressions are in DataFusion's SQL. */
public final class Operators {
  private Operators() {}

  /**
   * Runs a query on each window. One input is the table PCOLLECTION; several are tables named by
   * their tags.
   */
  public static final class Sql extends NativeTransform<Sql> {
    private static final long serialVersionUID = 1;

    public Sql(String query) {
      super("sql");
      with("query", query);
    }

    /**
     * The name of an output for the rows on which an expression fails. By default they fail the
     * job.
     */
    public Sql errorOutput(String errorOutput) {
      return with("error_output", errorOutput);
    }
  }

  /** Filters rows and computes columns. */
  public static final class Functor extends NativeTransform<Functor> {
    private static final long serialVersionUID = 1;

    public Functor() {
      super("functor");
    }

    /**
     * The columns of the output, as expressions. {@code *} stands for those of the input, and is
     * the default.
     */
    public Functor select(String... select) {
      return with("select", List.of(select));
    }

    /** The condition that a row of the input must meet. */
    public Functor filter(String filter) {
      return with("filter", filter);
    }

    /** An expression for a new event time. In a stream it must not be earlier than the old one. */
    public Functor timestamp(String timestamp) {
      return with("timestamp", timestamp);
    }

    /**
     * The name of an output for the rows on which an expression fails. By default they fail the
     * job.
     */
    public Functor errorOutput(String errorOutput) {
      return with("error_output", errorOutput);
    }
  }

  /** Sends each row to every output whose condition it meets. */
  public static final class Split extends NativeTransform<Split> {
    private static final long serialVersionUID = 1;

    public Split(Map<String, String> outputs) {
      super("split");
      with("outputs", Map.copyOf(outputs));
    }

    /** The name of an output for the rows that meet none. */
    public Split otherwise(String otherwise) {
      return with("otherwise", otherwise);
    }
  }

  /** Aggregates each group: in Beam's windows, or in windows by count, age or punctuation. */
  public static final class Aggregate extends NativeTransform<Aggregate> {
    private static final long serialVersionUID = 1;

    public Aggregate(String... select) {
      super("aggregate");
      with("select", List.of(select));
    }

    /** Expressions whose values make a group. */
    public Aggregate groupBy(String... groupBy) {
      return with("group_by", List.of(groupBy));
    }

    /** A window has this many rows. */
    public Aggregate count(long count) {
      return with("count", count);
    }

    /** With count, a window closes after every so many rows. By default, windows tumble. */
    public Aggregate every(long every) {
      return with("every", every);
    }

    /** Each row closes a window of the rows that are less than this much older. */
    public Aggregate seconds(double seconds) {
      return with("seconds", seconds);
    }

    /** A row that meets this condition begins a window. */
    public Aggregate punctuation(String punctuation) {
      return with("punctuation", punctuation);
    }

    /** Expressions that order rows of the same instant. */
    public Aggregate orderBy(String... orderBy) {
      return with("order_by", List.of(orderBy));
    }
  }

  /** Sorts each group: in Beam's windows, or in windows by count or punctuation. */
  public static final class Sort extends NativeTransform<Sort> {
    private static final long serialVersionUID = 1;

    public Sort(String... by) {
      super("sort");
      with("by", List.of(by));
    }

    /** Expressions whose values make a group. */
    public Sort groupBy(String... groupBy) {
      return with("group_by", List.of(groupBy));
    }

    /** A window has this many rows. */
    public Sort count(long count) {
      return with("count", count);
    }

    /** A row that meets this condition begins a window. */
    public Sort punctuation(String punctuation) {
      return with("punctuation", punctuation);
    }

    /** Expressions that order rows of the same instant. */
    public Sort orderBy(String... orderBy) {
      return with("order_by", List.of(orderBy));
    }
  }

  /** Adds a column that marks the rows with which a window begins, for Aggregate and Sort. */
  public static final class Punctor extends NativeTransform<Punctor> {
    private static final long serialVersionUID = 1;

    public Punctor(String when) {
      super("punctor");
      with("when", when);
    }

    /** Expressions whose values make a group. */
    public Punctor groupBy(String... groupBy) {
      return with("group_by", List.of(groupBy));
    }

    /** The name of the new column, by default {@code punctuation}. */
    public Punctor column(String column) {
      return with("column", column);
    }

    /** Expressions that order rows of the same instant. */
    public Punctor orderBy(String... orderBy) {
      return with("order_by", List.of(orderBy));
    }
  }

  /** Makes each row later, and holds it back until the watermark has reached its new time. */
  public static final class Delay extends NativeTransform<Delay> {
    private static final long serialVersionUID = 1;

    public Delay(double seconds) {
      super("delay");
      with("seconds", seconds);
    }

    /**
     * Expressions whose values make a group. Rows keep their order within a group, and groups run
     * in parallel.
     */
    public Delay groupBy(String... groupBy) {
      return with("group_by", List.of(groupBy));
    }
  }

  /** Waits for a row from each input, and emits them as one. */
  public static final class Barrier extends NativeTransform<Barrier> {
    private static final long serialVersionUID = 1;

    public Barrier() {
      super("barrier");
    }

    /** The columns of the output, as expressions on {@code TAG.NAME}. The default is {@code *}. */
    public Barrier select(String... select) {
      return with("select", List.of(select));
    }

    /** Expressions whose values make a group, in every input. */
    public Barrier groupBy(String... groupBy) {
      return with("group_by", List.of(groupBy));
    }

    /** Expressions that order rows of the same instant, in every input. */
    public Barrier orderBy(String... orderBy) {
      return with("order_by", List.of(orderBy));
    }
  }

  /**
   * Joins the inputs {@code left} and {@code right}. Given a count or seconds, each row meets the
   * recent rows of the other side, and a side with neither is not kept. Else the rows of each of
   * Beam's windows meet.
   */
  public static final class Join extends NativeTransform<Join> {
    private static final long serialVersionUID = 1;

    public Join() {
      super("join");
    }

    /** Expressions that must be equal on both sides. */
    public Join keys(String... keys) {
      return with("keys", List.of(keys));
    }

    /** Those for the right side, if they differ. */
    public Join rightKeys(String... rightKeys) {
      return with("right_keys", List.of(rightKeys));
    }

    /** A condition on {@code left.NAME} and {@code right.NAME}. */
    public Join filter(String filter) {
      return with("filter", filter);
    }

    /** The columns of the output, as expressions. The default is {@code *}. */
    public Join select(String... select) {
      return with("select", List.of(select));
    }

    /** inner, the default, or in Beam's windows also left, right or full. */
    public Join kind(String kind) {
      return with("kind", kind);
    }

    /** How many rows of each key the left side keeps. */
    public Join leftCount(long leftCount) {
      return with("left_count", leftCount);
    }

    /** For how long the left side keeps a row. */
    public Join leftSeconds(double leftSeconds) {
      return with("left_seconds", leftSeconds);
    }

    /** How many rows of each key the right side keeps. */
    public Join rightCount(long rightCount) {
      return with("right_count", rightCount);
    }

    /** For how long the right side keeps a row. */
    public Join rightSeconds(double rightSeconds) {
      return with("right_seconds", rightSeconds);
    }

    /** Expressions that order rows of the same instant, on both sides. */
    public Join orderBy(String... orderBy) {
      return with("order_by", List.of(orderBy));
    }
  }

  /**
   * Joins each row of {@code left} and {@code right} with every row of the other side that is at
   * most so much older.
   */
  public static final class ScaleJoin extends NativeTransform<ScaleJoin> {
    private static final long serialVersionUID = 1;

    public ScaleJoin(String filter, double seconds) {
      super("scale_join");
      with("filter", filter);
      with("seconds", seconds);
    }

    /** The columns of the output, as expressions. The default is {@code *}. */
    public ScaleJoin select(String... select) {
      return with("select", List.of(select));
    }

    /** The number of threads, by default one for each core. The output does not depend on it. */
    public ScaleJoin threads(long threads) {
      return with("threads", threads);
    }
  }
}
