package sponge.beam;

import org.apache.beam.sdk.options.Description;
import org.apache.beam.sdk.options.StreamingOptions;

/**
 * Sponge's own options. One that is left null takes the service's default.
 *
 * <p>The runner also reads Beam's {@link org.apache.beam.sdk.options.PortablePipelineOptions}. This
 * interface does not extend them, since they require a job endpoint.
 */
public interface SpongePipelineOptions extends StreamingOptions {
  @Description(
      "The beam-sponge program, for a run without --jobEndpoint. "
          + "Defaults to $SPONGE_BIN, else beam-sponge on the PATH.")
  String getSpongeProgram();

  void setSpongeProgram(String path);

  @Description("Seconds that an element should take, at most, to pass through the pipeline.")
  Double getLatencyTarget();

  void setLatencyTarget(Double seconds);

  @Description("How often a failed bundle is tried again before the job fails.")
  Integer getBundleRetries();

  void setBundleRetries(Integer retries);

  @Description("Seconds that an SDK worker may take to start and connect.")
  Double getSdkStartTimeout();

  void setSdkStartTimeout(Double seconds);
}
