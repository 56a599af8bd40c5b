package sponge.beam;

import static org.hamcrest.MatcherAssert.assertThat;
import static org.hamcrest.Matchers.containsString;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static sponge.beam.Pipelines.LOOPBACK;

import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.PipelineResult.State;
import org.apache.beam.sdk.io.GenerateSequence;
import org.apache.beam.sdk.testing.PAssert;
import org.apache.beam.sdk.transforms.Create;
import org.joda.time.Duration;
import org.junit.Test;

/** Beam's suites are only as strict as this runner. */
public class TestSpongeRunnerTest {
  @Test
  public void returnsAFinishedJob() {
    Pipeline pipeline = Pipelines.create("TestSpongeRunner", LOOPBACK);
    PAssert.that(pipeline.apply(Create.of(1, 2))).containsInAnyOrder(2, 1);
    assertEquals(State.DONE, pipeline.run().getState());
  }

  @Test
  public void throwsAFailedAssertion() {
    Pipeline pipeline = Pipelines.create("TestSpongeRunner", LOOPBACK, "--bundleRetries=0");
    PAssert.that("one is not two", pipeline.apply(Create.of(1))).containsInAnyOrder(2);
    assertThat(
        assertThrows(AssertionError.class, pipeline::run).getMessage(),
        containsString("one is not two"));
  }

  @Test
  public void givesUpOnAJobThatNeverEnds() {
    Pipeline pipeline = Pipelines.create("TestSpongeRunner", LOOPBACK, "--testTimeoutSeconds=1");
    pipeline.apply(GenerateSequence.from(0).withRate(1, Duration.standardSeconds(1)));
    assertThat(
        assertThrows(AssertionError.class, pipeline::run).getMessage(),
        containsString("did not end"));
  }
}
