package sponge.beam;

import java.nio.charset.StandardCharsets;
import org.apache.beam.sdk.transforms.resourcehints.ResourceHint;
import org.apache.beam.sdk.transforms.resourcehints.ResourceHints;

/** Sponge's resource hints. */
public final class SpongeHints {
  private static final String KEEP_ON_VM = "sponge:resources:keep_on_vm:v1";

  private SpongeHints() {}

  /** For {@code setResourceHints}: keeps a transform out of functions. */
  public static ResourceHints keepOnVm() {
    return ResourceHints.create().withHint(KEEP_ON_VM, new Enabled());
  }

  private static final class Enabled extends ResourceHint {
    @Override
    public byte[] toBytes() {
      return "1".getBytes(StandardCharsets.US_ASCII);
    }

    @Override
    public boolean equals(Object other) {
      return other instanceof Enabled;
    }

    @Override
    public int hashCode() {
      return KEEP_ON_VM.hashCode();
    }
  }
}
