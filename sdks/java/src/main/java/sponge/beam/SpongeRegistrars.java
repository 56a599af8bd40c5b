package sponge.beam;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.beam.sdk.PipelineRunner;
import org.apache.beam.sdk.options.PipelineOptions;
import org.apache.beam.sdk.options.PipelineOptionsRegistrar;
import org.apache.beam.sdk.runners.PipelineRunnerRegistrar;
import org.apache.beam.sdk.testing.TestPipelineOptions;
import org.apache.beam.sdk.util.common.ReflectHelpers;

/** Makes Sponge's runners and options known to Beam's command-line parser. */
public final class SpongeRegistrars {
  private SpongeRegistrars() {}

  /** Registers {@code --runner=SpongeRunner} and {@code --runner=TestSpongeRunner}. */
  public static final class Runners implements PipelineRunnerRegistrar {
    @Override
    public Iterable<Class<? extends PipelineRunner<?>>> getPipelineRunners() {
      return List.of(SpongeRunner.class, TestSpongeRunner.class);
    }
  }

  /** Registers the options that the two runners read. */
  public static final class Options implements PipelineOptionsRegistrar {
    @Override
    public Iterable<Class<? extends PipelineOptions>> getPipelineOptions() {
      List<Class<? extends PipelineOptions>> options =
          new ArrayList<>(List.of(SpongePipelineOptions.class, TestPipelineOptions.class));
      if (!isDeclaredElsewhere("getMaxBundleSize")) {
        options.add(SpongeBundleOptions.class);
      }
      if (!isDeclaredElsewhere("isUpdate")) {
        options.add(SpongeUpdateOptions.class);
      }
      return options;
    }

    private static boolean isDeclaredElsewhere(String getter) {
      for (var registrar : ReflectHelpers.loadServicesOrdered(PipelineOptionsRegistrar.class)) {
        if (registrar instanceof Options) {
          continue;
        }
        for (Class<?> options : registrar.getPipelineOptions()) {
          if (Arrays.stream(options.getMethods()).anyMatch(m -> m.getName().equals(getter))) {
            return true;
          }
        }
      }
      return false;
    }
  }
}
