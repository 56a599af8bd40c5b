# The function image for Java and Go jobs. Build it in a folder that `beam-sponge aws release` has made.
# It holds no Beam, which comes with each job's class path.
ARG BASE=public.ecr.aws/amazonlinux/amazonlinux:2023

FROM ${BASE}
ARG JAVA_VERSION=17
RUN dnf install -y java-${JAVA_VERSION}-amazon-corretto-headless && dnf clean all
RUN --mount=type=bind,target=/release \
    python3 -m zipfile --extract /release/wheels/beam_sponge-*.whl /tmp/wheel \
    && install -m 755 /tmp/wheel/*.data/scripts/beam-sponge /usr/local/bin/ \
    && rm -r /tmp/wheel
ENV HOME=/tmp SPONGE_JAVA=/usr/bin/java
WORKDIR /tmp
USER 65534
ENTRYPOINT ["/usr/local/bin/beam-sponge", "function"]
