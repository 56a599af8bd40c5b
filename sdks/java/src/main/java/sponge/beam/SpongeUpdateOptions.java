package sponge.beam;

import java.util.Map;
import org.apache.beam.sdk.options.Description;
import org.apache.beam.sdk.options.PipelineOptions;

/**
 * Declares {@code --update} where Dataflow's runner, whose options these are, is not on the class
 * path. Beam refuses two declarations that disagree.
 */
public interface SpongeUpdateOptions extends PipelineOptions {
  @Description("Takes over the state of the running job with the same --jobName, which then stops.")
  boolean isUpdate();

  void setUpdate(boolean enabled);

  @Description("JSON that maps old names of transforms to new ones, or to \"\" to drop their state.")
  Map<String, String> getTransformNameMapping();

  void setTransformNameMapping(Map<String, String> names);
}
