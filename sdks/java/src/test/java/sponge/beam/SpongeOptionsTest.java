package sponge.beam;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.options.PipelineOptions;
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
  public void offloadOptionsAreSentUnderTheServicesNames() {
    Struct options =
        sent(
            "--maxFunctions=0",
            "--maxDollarsPerHour=1.5",
            "--warmFunctions=4",
            "--recoveryDeadline=2.5");
    assertEquals(0, number(options, "max_functions"), 0);
    assertEquals(1.5, number(options, "max_dollars_per_hour"), 0);
    assertEquals(4, number(options, "warm_functions"), 0);
    assertEquals(2.5, number(options, "recovery_deadline"), 0);
  }

  @Test
  public void aLocalCloudCannotGoWithAnEndpoint() {
    PipelineOptions options =
        PipelineOptionsFactory.fromArgs(
                "--runner=SpongeRunner", "--localCloud", "--jobEndpoint=127.0.0.1:1")
            .create();
    Exception error = assertThrows(IllegalArgumentException.class, Pipeline.create(options)::run);
    assertTrue(error.getMessage(), error.getMessage().contains("cannot go with --jobEndpoint"));
  }

  @Test
  public void unsetOptionsAreLeftToTheService() {
    Struct options = sent("--latencyTarget=1");
    assertFalse(options.containsFields("beam:option:bundle_retries:v1"));
    assertFalse(options.containsFields("beam:option:max_functions:v1"));
  }
}
