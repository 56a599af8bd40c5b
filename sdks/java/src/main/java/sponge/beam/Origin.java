package sponge.beam;

import java.util.List;
import java.util.stream.Collectors;
import org.apache.beam.vendor.grpc.v1p69p0.com.google.protobuf.Struct;
import org.apache.beam.vendor.grpc.v1p69p0.com.google.protobuf.Value;

/** Tells the service which program submits a job, so that a rerun finds the job's checkpoint. */
final class Origin {
  /** Upgrades change the frames of these. */
  private static final List<String> LIBRARIES =
      List.of(
          "java.",
          "jdk.",
          "sun.",
          "org.apache.beam.sdk.Pipeline.",
          Origin.class.getName() + ".",
          SpongeRunner.class.getName() + ".");

  private Origin() {}

  /** Adds the methods that have called us, and the folder that relative paths start from. */
  static Struct addTo(Struct options) {
    // Line numbers would make another program of every edit.
    String calls =
        StackWalker.getInstance()
            .walk(
                frames ->
                    frames
                        .map(frame -> frame.getClassName() + "." + frame.getMethodName())
                        .filter(call -> LIBRARIES.stream().noneMatch(call::startsWith))
                        .collect(Collectors.joining("\n")));
    return options.toBuilder()
        .putFields("beam:option:sponge_call_site:v1", text(calls))
        .putFields("beam:option:sponge_arguments:v1", text(System.getProperty("user.dir")))
        .build();
  }

  private static Value text(String text) {
    return Value.newBuilder().setStringValue(text).build();
  }
}
