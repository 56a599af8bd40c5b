package sponge.nexmark;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.beam.model.jobmanagement.v1.JobApi.PrepareJobRequest;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.PipelineResult;
import org.apache.beam.sdk.PipelineRunner;
import org.apache.beam.sdk.options.PipelineOptions;
import org.apache.beam.sdk.options.PortablePipelineOptions;
import org.apache.beam.sdk.util.construction.Environments;
import org.apache.beam.sdk.util.construction.PipelineOptionsTranslation;
import org.apache.beam.sdk.util.construction.PipelineTranslation;
import org.apache.beam.sdk.util.construction.SdkComponents;

/**
 * A runner that writes its job to the file in the property {@code export.to}, and ends the program.
 * The job's artifacts are this class path, where it lies.
 */
public final class Export extends PipelineRunner<PipelineResult> {
  private final PortablePipelineOptions options;

  private Export(PortablePipelineOptions options) {
    this.options = options;
  }

  /** Called by Beam. */
  public static Export fromOptions(PipelineOptions options) {
    return new Export(options.as(PortablePipelineOptions.class));
  }

  @Override
  public PipelineResult run(Pipeline pipeline) {
    List<String> jars = List.of(System.getProperty("java.class.path").split(File.pathSeparator));
    options.setFilesToStage(List.of());
    SdkComponents components = SdkComponents.create();
    components.registerEnvironment(
        Environments.createOrGetDefaultEnvironment(options).toBuilder()
            .addAllDependencies(Environments.getArtifacts(jars))
            .build());
    PrepareJobRequest job =
        PrepareJobRequest.newBuilder()
            .setPipeline(PipelineTranslation.toProto(pipeline, components))
            .setPipelineOptions(PipelineOptionsTranslation.toProto(options))
            .build();
    try {
      Files.write(Path.of(System.getProperty("export.to")), job.toByteArray());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    System.exit(0);
    throw new AssertionError("The program has ended.");
  }
}
