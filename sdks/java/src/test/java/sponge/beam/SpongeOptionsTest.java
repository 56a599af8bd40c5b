package sponge.beam;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;

import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.util.construction.PipelineOptionsTranslation;
import org.apache.beam.vendor.grpc.v1p69p0.com.google.protobuf.Struct;
import org.junit.Test;

/** The service knows job options by their names in the Job API. */
public class SpongeOptionsTest {
  private static Struct sent(String... arguments) {
    return PipelineOptionsTranslation.toProto(PipelineOptionsFactory.fromArgs(arguments).create());
  }

  private static double number(Struct options, String name) {
    var value = options.getFieldsOrThrow("beam:option:" + name + ":v1");
    return value.hasStringValue()
        ? Double.parseDouble(value.getStringValue())
        : value.getNumberValue();
  }

  @Test
  public void optionsAreSentUnderTheServicesNames() {
    Struct options =
        sent(
            "--latencyTarget=0.25", "--maxBundleSize=7", "--bundleRetries=2", "--sdkStartTimeout=9");
    assertEquals(0.25, number(options, "latency_target"), 0);
    assertEquals(7, number(options, "max_bundle_size"), 0);
    assertEquals(2, number(options, "bundle_retries"), 0);
    assertEquals(9, number(options, "sdk_start_timeout"), 0);
  }

  @Test
  public void unsetOptionsAreLeftToTheService() {
    assertFalse(sent("--latencyTarget=1").containsFields("beam:option:bundle_retries:v1"));
  }
}
