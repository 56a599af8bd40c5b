package sponge.beam;

import org.apache.beam.sdk.options.Description;
import org.apache.beam.sdk.options.PipelineOptions;

/**
 * Declares {@code --maxBundleSize} where no other runner on the class path does.
 *
 * <p>Flink's runner declares it with a default, and Beam refuses two declarations that disagree.
 * The option reaches the service by its name, whoever declared it.
 */
public interface SpongeBundleOptions extends PipelineOptions {
  @Description("The most elements in one bundle.")
  Long getMaxBundleSize();

  void setMaxBundleSize(Long elements);
}
