package sponge.beam;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import org.apache.beam.model.pipeline.v1.RunnerApi;
import org.apache.beam.sdk.Pipeline;
import org.apache.beam.sdk.PipelineRunner;
import org.apache.beam.sdk.options.PipelineOptions;
import org.apache.beam.sdk.options.PortablePipelineOptions;
import org.apache.beam.sdk.util.construction.DefaultArtifactResolver;
import org.apache.beam.sdk.util.construction.PipelineOptionsTranslation;
import org.apache.beam.sdk.util.construction.PipelineTranslation;
import org.apache.beam.sdk.util.construction.SdkComponents;
import org.apache.beam.vendor.grpc.v1p69p0.com.google.protobuf.Struct;

/**
 * Runs a pipeline on the Sponge service at {@code --jobEndpoint}, or else on a private service that
 * lives as long as the job.
 *
 * <p>{@link #run} returns once the job is submitted. A job that needs this JVM, for its private
 * service or its loopback worker, keeps the JVM alive until it ends.
 */
public final class SpongeRunner extends PipelineRunner<SpongePipelineResult> {
  private final PipelineOptions options;

  private SpongeRunner(PipelineOptions options) {
    this.options = options;
  }

  /** Called by Beam for {@code --runner=SpongeRunner}. */
  public static SpongeRunner fromOptions(PipelineOptions options) {
    return new SpongeRunner(options);
  }

  @Override
  public SpongePipelineResult run(Pipeline pipeline) {
    Resources resources = new Resources();
    try {
      return submit(pipeline, resources);
    } catch (IOException e) {
      resources.close();
      throw new UncheckedIOException(e.getMessage(), e);
    } catch (RuntimeException | Error e) {
      resources.close();
      throw e;
    }
  }

  private SpongePipelineResult submit(Pipeline pipeline, Resources resources) throws IOException {
    PortablePipelineOptions portable = options.as(PortablePipelineOptions.class);
    SpongePipelineOptions sponge = options.as(SpongePipelineOptions.class);
    String endpoint = portable.getJobEndpoint();
    boolean isPrivate = endpoint == null || endpoint.isEmpty();
    if (sponge.getLocalCloud() && !isPrivate) {
      throw new IllegalArgumentException(
          "--localCloud is for a private service, so it cannot go with --jobEndpoint. "
              + "Leave one out; your own service takes `beam-sponge serve --local-cloud`.");
    }
    Struct jobOptions = Origin.addTo(PipelineOptionsTranslation.toProto(options));

    String program = PrivateService.program(sponge.getSpongeProgram());
    String localProgram = isPrivate && !sponge.getLocalCloud() ? program : null;
    SdkComponents components = SdkComponents.create();
    components.registerEnvironment(WorkerEnvironment.create(portable, localProgram, resources));
    RunnerApi.Pipeline proto =
        DefaultArtifactResolver.INSTANCE.resolveArtifacts(
            PipelineTranslation.toProto(pipeline, components));

    if (isPrivate) {
      endpoint = resources.add(PrivateService.start(program, sponge.getLocalCloud())).endpoint();
    }

    var channel = isPrivate ? Channels.toPrivate(endpoint) : Channels.to(endpoint, sponge);
    Duration timeout = Duration.ofSeconds(portable.getJobServerTimeout());
    JobClient client = resources.add(new JobClient(endpoint, channel, timeout));
    String jobId = client.submit(options.getJobName(), proto, jobOptions);
    boolean needsThisJvm = isPrivate || WorkerEnvironment.isLoopback(portable);
    return SpongePipelineResult.follow(client, jobId, resources, needsThisJvm);
  }
}
