# The function image for Python and Go jobs. Build it in a folder that `beam-sponge aws release` has made.
ARG BASE=public.ecr.aws/amazonlinux/amazonlinux:2023

FROM ${BASE}
ARG PYTHON_VERSION=3.11
RUN dnf install -y python${PYTHON_VERSION} && dnf clean all
RUN --mount=type=bind,target=/release sh -e /release/install.sh python${PYTHON_VERSION}
ENV HOME=/tmp PATH=/opt/sponge/bin:$PATH SPONGE_PYTHON=/opt/sponge/bin/python SPONGE_PYTHON_MAIN=beam_sponge.worker
WORKDIR /tmp
USER 65534
ENTRYPOINT ["/opt/sponge/bin/beam-sponge", "function"]
