/** A thin client that runs Beam pipelines on Sponge. Start at {@link sponge.beam.SpongeRunner}. */
package sponge.beam;
