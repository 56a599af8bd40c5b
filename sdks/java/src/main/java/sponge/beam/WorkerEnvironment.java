package sponge.beam;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.apache.beam.fn.harness.ExternalWorkerService;
import org.apache.beam.model.pipeline.v1.RunnerApi.ArtifactInformation;
import org.apache.beam.model.pipeline.v1.RunnerApi.Environment;
import org.apache.beam.sdk.options.PortablePipelineOptions;
import org.apache.beam.sdk.options.SdkHarnessOptions;
import org.apache.beam.sdk.util.ZipFiles;
import org.apache.beam.sdk.util.common.ReflectHelpers;
import org.apache.beam.sdk.util.construction.Environments;
import org.apache.beam.sdk.util.construction.PipelineOptionsTranslation;
import org.apache.beam.sdk.util.construction.resources.PipelineResources;

/** Decides where the pipeline's Java code runs, and what is staged for it. */
final class WorkerEnvironment {
  /** Lets the service choose; it runs the harness from the staged class path. */
  private static final String DEFAULT_URN = "beam:env:default:v1";

  private WorkerEnvironment() {}

  static boolean isLoopback(PortablePipelineOptions options) {
    return Environments.ENVIRONMENT_LOOPBACK.equals(options.getDefaultEnvironmentType());
  }

  static Environment create(PortablePipelineOptions options, Resources resources)
      throws IOException {
    // Works on a copy, so that the caller can run another pipeline with the same options.
    PortablePipelineOptions copy =
        PipelineOptionsTranslation.fromProto(PipelineOptionsTranslation.toProto(options))
            .as(PortablePipelineOptions.class);
    copy.setFilesToStage(List.of());
    if (isLoopback(options)) {
      copy.setDefaultEnvironmentConfig(startLoopbackPool(copy, resources));
      return Environments.createOrGetDefaultEnvironment(copy);
    }

    Environment.Builder environment = Environments.createOrGetDefaultEnvironment(copy).toBuilder();
    String type = options.getDefaultEnvironmentType();
    if (type == null || type.isEmpty()) {
      environment.setUrn(DEFAULT_URN).clearPayload();
    }
    return environment.addAllDependencies(classPath(options, resources)).build();
  }

  private static String startLoopbackPool(PortablePipelineOptions options, Resources resources)
      throws IOException {
    // The worker's logs are in this JVM already. Sent to the service, they would come back as job
    // messages, be logged, and be sent again.
    options.as(SdkHarnessOptions.class).setEnableLogViaFnApi(false);
    try {
      return resources
          .add(new ExternalWorkerService(options).start())
          .getApiServiceDescriptor()
          .getUrl();
    } catch (Exception e) {
      throw new IOException("Could not start the loopback worker pool", e);
    }
  }

  private static List<ArtifactInformation> classPath(
      PortablePipelineOptions options, Resources resources) throws IOException {
    List<String> entries = options.getFilesToStage();
    if (entries == null) {
      entries =
          PipelineResources.detectClassPathResourcesToStage(
              ReflectHelpers.findClassLoader(), options);
    }
    List<String> files = new ArrayList<>();
    for (String entry : entries) {
      File file = new File(entry);
      files.add(file.isDirectory() ? pack(file, resources).toString() : entry);
    }
    return Environments.getArtifacts(files);
  }

  /** Beam would pack a directory too, but never deletes the archive. */
  private static Path pack(File directory, Resources resources) throws IOException {
    Path jar = Files.createTempFile("sponge-" + directory.getName(), ".jar");
    resources.add(() -> Files.deleteIfExists(jar));
    ZipFiles.zipDirectoryOverwrite(directory, jar.toFile());
    return jar;
  }
}
