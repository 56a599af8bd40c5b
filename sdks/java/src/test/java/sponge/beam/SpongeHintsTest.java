package sponge.beam;

import static org.junit.Assert.assertEquals;

import java.util.List;
import java.util.stream.Collectors;
import org.apache.beam.model.pipeline.v1.RunnerApi;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.transforms.Impulse;
import org.apache.beam.sdk.transforms.MapElements;
import org.apache.beam.sdk.util.construction.PipelineTranslation;
import org.apache.beam.sdk.values.TypeDescriptors;
import org.junit.Test;

/** The hint reaches the environment of its transform, where the service looks for it. */
public final class SpongeHintsTest {
  @Test
  public void keepOnVmMarksOneEnvironment() {
    Pipeline pipeline = Pipeline.create();
    pipeline
        .apply(Impulse.create())
        .apply(
            MapElements.into(TypeDescriptors.integers())
                .via((byte[] bytes) -> bytes.length)
                .setResourceHints(SpongeHints.keepOnVm()));
    RunnerApi.Components components = PipelineTranslation.toProto(pipeline).getComponents();
    List<String> values =
        components.getEnvironmentsMap().values().stream()
            .map(it -> it.getResourceHintsMap().get("sponge:resources:keep_on_vm:v1"))
            .filter(value -> value != null)
            .map(value -> value.toStringUtf8())
            .collect(Collectors.toList());
    assertEquals(List.of("1"), values);
  }
}
