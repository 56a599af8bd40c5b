# The function image for Python and Go jobs. Build it from the root of the checkout; see docs/aws.md.
#
# Every stage is on the VM's distribution, so that the program finds the glibc that it was linked with.
ARG BASE=public.ecr.aws/amazonlinux/amazonlinux:2023
ARG RUST=rust:1.95-slim

FROM ${RUST} AS rust

FROM ${BASE} AS python
ARG PYTHON_VERSION=3.11
RUN dnf install -y python${PYTHON_VERSION} && dnf clean all \
    && python${PYTHON_VERSION} -m venv /opt/sponge
ENV PATH=/opt/sponge/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

FROM python AS build
# Kafka's client and its OpenSSL are built from source.
RUN dnf install -y gcc gcc-c++ make perl
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source

# For the VM: --target wheel --output dist
FROM scratch AS wheel
COPY --from=build /wheel /

FROM python
ARG BEAM_VERSION=2.77.0
# A job's staged packages are built offline, with the image's own tools.
RUN pip install --no-compile --upgrade pip setuptools wheel apache-beam==${BEAM_VERSION}
# More requirements, such as those of your jobs, separated by spaces.
ARG PACKAGES=
# A function cannot write bytecode, and would compile Beam at every cold start.
RUN --mount=from=wheel,target=/wheel \
    pip install --no-compile /wheel/*.whl apache-beam==${BEAM_VERSION} ${PACKAGES} \
    && python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash /opt/sponge/lib \
    && chmod -R a+rX /opt/sponge
ENV HOME=/tmp SPONGE_PYTHON=/opt/sponge/bin/python SPONGE_PYTHON_MAIN=beam_sponge.worker
WORKDIR /tmp
USER 65534
ENTRYPOINT ["/opt/sponge/bin/beam-sponge", "function"]
