package sponge.conformance;

import java.io.IOException;
import java.io.OutputStream;
import org.apache.beam.sdk.expansion.service.ExpansionServer;
import org.apache.beam.sdk.expansion.service.ExpansionService;
import org.apache.beam.sdk.expansion.service.ExpansionServiceOptions;
import org.apache.beam.sdk.options.PipelineOptionsFactory;

/**
 * Beam's expansion service on a free loopback port; its own main class listens on every interface.
 * Takes pipeline options, prints its address, and ends with its standard input.
 */
public final class LoopbackExpansionService {
  private LoopbackExpansionService() {}

  public static void main(String[] options) throws IOException {
    PipelineOptionsFactory.register(ExpansionServiceOptions.class);
    ExpansionServer server = ExpansionServer.create(new ExpansionService(options), "127.0.0.1", 0);
    System.out.println(server.getHost() + ":" + server.getPort());
    System.in.transferTo(OutputStream.nullOutputStream());
    System.exit(0);
  }
}
