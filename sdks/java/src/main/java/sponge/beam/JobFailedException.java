package sponge.beam;

/** A job's failure as the service reports it: the transform's name and the SDK's stack trace. */
public final class JobFailedException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  JobFailedException(String report) {
    // The frames that matter are the worker's, in the report, not those of the thread that read it.
    super(report, null, true, false);
  }
}
