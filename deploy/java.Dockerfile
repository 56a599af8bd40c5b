# The function image for Java and Go jobs. Build it from the root of the checkout; see docs/aws.md.
# It holds no Beam, which comes with each job's class path.
#
# Both stages are on one distribution, so that the program finds the glibc that it was linked with.
ARG BASE=public.ecr.aws/amazonlinux/amazonlinux:2023
ARG RUST=rust:1.95-slim

FROM ${RUST} AS rust

FROM ${BASE} AS build
# Kafka's client and its OpenSSL are built from source.
RUN dnf install -y gcc gcc-c++ make perl
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
COPY . /source
WORKDIR /source
RUN cargo build --locked --release --all-features --bin beam-sponge

FROM ${BASE}
ARG JAVA_VERSION=17
RUN dnf install -y java-${JAVA_VERSION}-amazon-corretto-headless && dnf clean all
COPY --from=build --chmod=755 /source/target/release/beam-sponge /usr/local/bin/
ENV HOME=/tmp SPONGE_JAVA=/usr/bin/java
WORKDIR /tmp
USER 65534
ENTRYPOINT ["/usr/local/bin/beam-sponge", "function"]
