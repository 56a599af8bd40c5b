# `make demo` and `make test` install what they need. They expect Rust and Python 3.11 or later;
# the tests and the benchmarks also expect Go, and the tests a JDK and Maven. `make chaos` expects a JDK, Maven,
# and micromamba or SeaweedFS 4.18 or later at $(WEED). `make conformance` expects chromium, promtool, npm and micromamba.
# `make wheel` expects Perl, and `make deploy-test` root, debootstrap, qemu-user and libc6-arm64-cross.

PYTHON ?= python3
PRISM_VERSION := v2.79.0
MACHINES ?= x86_64 aarch64

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
VENV := $(CURDIR)/.venv
CACHE := $(CURDIR)/.cache
PRISM ?= $(CACHE)/prism-$(PRISM_VERSION)/prism
WEED ?= $(CACHE)/seaweedfs/bin/weed
SPONGE_BENCH := PYTHONPATH=nexmark ci/offline $(VENV)/bin/python -m sponge_bench
SETUPS := venv setup-java setup-go setup-aws setup-nexmark
PYTEST_SETUPS := setup-java setup-kafka setup-kinesis setup-azure setup-beam-java
CONFORMANCE_SETUPS := $(VENV)/installed-page $(PYTEST_SETUPS) setup-newest setup-go dev-build
PYTEST := ci/offline $(VENV)/bin/python -m pytest

export SPONGE_PYTHON := $(VENV)/bin/python
export SPONGE_BIN := $(TARGET)/debug/beam-sponge
export SPONGE_PROFILES := off
export AWS_EC2_METADATA_DISABLED := true
# Rust is linked with mold where that is installed.
CARGO := $(if $(shell command -v mold),mold -run )cargo
# Clippy compiles our crates, so that their dependencies are built once and not checked as well.
# Kafka's client needs OpenSSL, which takes minutes to compile. The machine's own serves if it has one.
DEV_CARGO := RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings \
	OPENSSL_NO_VENDOR=$(shell pkg-config --exists openssl 2>/dev/null && echo 1 || echo 0) $(CARGO)
# The Rust tests read Beam's standard_coders.yaml and trigger_transcripts.yaml from its package.
CARGO_TEST := SPONGE_BEAM_DIR="$$(echo $(VENV)/lib/python*/site-packages/apache_beam)" $(DEV_CARGO) test --locked
# Incremental, so that an edit to the engine is soon measured.
BENCH_BUILD := CARGO_INCREMENTAL=1 $(CARGO) build --locked --release --bin beam-sponge
ENGINE := progress state operator operators exchange worker coordinator

.NOTPARALLEL:
.PHONY: build demo test lint test-rust test-engine simulation test-python test-newest test-java test-go test-aws \
	test-nexmark conformance conformance-python conformance-newest conformance-java conformance-go \
	conformance-workers wheel package-test deploy-test chaos fuzz bench bench-batch bench-scale bench-paths bench-native \
	bench-tpch bench-stock bench-schedule bench-order bench-trickle bench-data-plane bench-baseline bench-baseline-batch \
	bench-baseline-nexmark bench-measuring bench-peers burst nexmark nexmark-peers dev-build bench-build bench-build-all venv setup \
	setup-java setup-go setup-aws setup-burst setup-nexmark setup-kafka setup-kinesis setup-azure setup-newest setup-tpch \
	setup-beam-java

build:
	$(CARGO) build --locked --release --all-features --bin beam-sponge

demo: export SPONGE_BIN := $(TARGET)/release/beam-sponge
demo: venv
	$(CARGO) build --locked --release --bin beam-sponge
	@rm -rf $(CACHE)/demo
	@echo; echo "== Beam's wordcount, on LICENSE"
	$(SPONGE_PYTHON) -m apache_beam.examples.wordcount --runner=beam_sponge.SpongeRunner \
		--input=LICENSE --output=$(CACHE)/demo/counts --default_sdk_harness_log_level=WARNING
	@echo "The ten most common words:"
	@sort -t: -k2,2nr $(CACHE)/demo/counts-* | sed -n 1,10p
	@echo; echo "== A live stream of sensor readings, averaged in windows of two seconds"
	$(SPONGE_PYTHON) examples/streaming_sensors.py --runner=beam_sponge.SpongeRunner

test: setup lint test-rust test-python test-newest test-java test-go test-aws test-nexmark

# Downloads go on beside the build.
setup:
	$(MAKE) $(SETUPS) setup-kafka setup-newest & $(MAKE) dev-build; built=$$?; wait $$! && exit $$built

lint: $(SETUPS) dev-build
	cargo fmt --all --check
	ci/import-circles
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	tests/conformance/java/run lint
	nexmark/java/run lint
	tests/conformance/go/run lint
	tests/aws/run lint

test-rust: venv dev-build
	$(CARGO_TEST) --workspace --all-features

# The engine's crates alone, without DataFusion, Kafka or AWS.
test-engine: venv
	$(CARGO_TEST) $(ENGINE:%=--package sponge-%)

# The simulated cluster at its full size.
simulation:
	$(DEV_CARGO) test --locked --workspace --all-features --test simulation -- --ignored --nocapture

test-python: venv setup-kafka dev-build
	$(PYTEST) -m "not conformance and not chaos" --numprocesses=2 --dist=loadscope
	tests/conformance/python/run quick

# The other targets use the oldest Beam that Sponge supports.
test-newest: setup-newest dev-build
	tests/conformance/newest-python/run quick

test-java: setup-java dev-build
	tests/conformance/java/run quick

test-go: setup-go dev-build
	tests/conformance/go/run quick

test-aws: setup-aws dev-build
	tests/aws/run test

test-nexmark: setup-nexmark dev-build
	$(SPONGE_BENCH) nexmark check --queries q0 --modes batch

# The tests wait for much of their time, so three parts run side by side once all is installed.
conformance: $(CONFORMANCE_SETUPS)
	printf '%s\n' conformance-python conformance-newest 'conformance-java conformance-go conformance-workers' | \
		xargs -P 3 -L 1 $(MAKE) $(CONFORMANCE_SETUPS:%=--assume-old=%)

conformance-python: $(VENV)/installed-page $(PYTEST_SETUPS) dev-build
	$(PYTEST) -m "not chaos"
	tests/conformance/python/run full
	tests/conformance/python/run stock

conformance-newest: setup-newest $(PYTEST_SETUPS) dev-build
	tests/conformance/newest-python/run full

conformance-java: setup-java dev-build
	tests/conformance/java/run full

conformance-go: setup-go dev-build
	tests/conformance/go/run full

# Beam's suites again, with three workers behind every service. docs/compatibility.md says why one test is left out.
conformance-workers: export SPONGE_REAL_BIN := $(SPONGE_BIN)
conformance-workers: export SPONGE_BIN := $(CURDIR)/tests/conformance/cluster/beam-sponge
conformance-workers: setup-java setup-go dev-build
	$(PYTEST) tests/conformance/portable_runner_test.py
	tests/conformance/python/run full
	MODES="batch streaming" tests/conformance/java/run full '^(?!.*testWithShardedKeyInGlobalWindow)'
	tests/conformance/go/run full

# For example: make wheel MACHINES=aarch64
wheel: $(VENV)/installed-wheel
	ci/wheel $(MACHINES)

package-test: MACHINES = $(shell uname -m)
package-test: wheel setup-kafka
	CARGO_TARGET_DIR=$(TARGET) ci/package-test

# The wheels, `beam-sponge aws`, the images and the VMs' scripts, on x86-64.
deploy-test: wheel setup-aws dev-build
	tests/aws/run lint-release
	tests/aws/run commands
	tests/aws/run setup-first-day
	tests/aws/run wheels
	tests/aws/run first-day

chaos: export SPONGE_WEED := $(WEED)
chaos: venv dev-build $(WEED)
	tests/chaos/java/run setup
	$(PYTEST) -m chaos

# For example: make fuzz FUZZ=coders FUZZ_SECONDS=60
fuzz: dev-build
	CARGO_TARGET_DIR=$(TARGET) tests/fuzz/run $(FUZZ)

bench: bench-batch bench-scale bench-paths bench-native bench-tpch bench-stock bench-schedule bench-order bench-trickle \
	bench-data-plane

bench-paths:
	$(CARGO) bench --locked --workspace --all-features --bench wire --bench grouper --bench size

bench-batch bench-scale bench-native bench-tpch bench-stock bench-schedule bench-order bench-trickle bench-data-plane \
	bench-measuring bench-baseline-batch bench-baseline-nexmark bench-peers nexmark-peers: export SPONGE_BIN := $(TARGET)/release/beam-sponge

# For example: make bench-peers PEERS="--workloads lookup --queries q5 --minutes 0"
bench-peers: setup-nexmark setup-newest $(PRISM)
	nexmark/java/run setup-peers
	$(BENCH_BUILD) --bin sponge-ceiling
	PRISM=$(PRISM) $(SPONGE_BENCH) peers --python $(CACHE)/newest-python/venv/bin/python $(PEERS)

# For example: make bench-native NATIVE="--parts scale-join --scale 0.1"
bench-native: setup-nexmark bench-build-all
	nexmark/java/run setup-peers
	$(SPONGE_BENCH) native $(NATIVE)

# For example: make bench-tpch TPCH="--scale 0.1 --queries 1 18". Without TPCH it keeps 4 GB in .cache/tpch.
bench-tpch: setup-tpch bench-build-all
ifdef TPCH
	$(SPONGE_BENCH) tpch $(TPCH)
else
	$(SPONGE_BENCH) tpch
	$(SPONGE_BENCH) tpch --scale 10 --memory 2G --repeats 1
endif

# For example: make bench-stock STOCK="--parts aggregate --scale 0.1"
bench-stock: setup-tpch bench-build-all
	$(SPONGE_BENCH) stock $(STOCK)

# For example: make bench-schedule SCHEDULE="--parts neighbours fan-out"
bench-schedule: setup-nexmark bench-build
	$(CARGO) bench --locked --package sponge-scheduler --bench aurora
	$(SPONGE_BENCH) schedule $(SCHEDULE)

# For example: make bench-order ORDER="--parts strategies"
bench-order: venv setup-kafka bench-build-all
	$(SPONGE_BENCH) order $(ORDER)

# For example: make bench-scale SCALE="--parts sessions --scale 0.1"
bench-scale: setup-nexmark bench-build
	$(SPONGE_BENCH) scale $(SCALE)

# For example: make bench-batch BENCH="--workloads sessions --scale 0.1"
bench-batch: venv bench-build $(PRISM)
	$(SPONGE_BENCH) batch --prism $(PRISM) $(BENCH)

# For example: make bench-trickle TRICKLE="--sources kafka --rates 100"
bench-trickle: venv setup-kafka bench-build-all
	$(SPONGE_BENCH) trickle $(TRICKLE)

# For example: make bench-measuring MEASURING="--workloads python-stream"
bench-measuring: venv bench-build-all
	$(SPONGE_BENCH) measuring $(MEASURING)

# For example: make bench-data-plane DATA_PLANE="--workers 4". It needs `ss`, of iproute2.
bench-data-plane: venv bench-build
	$(SPONGE_BENCH) data-plane $(DATA_PLANE)

# For example: make bench-baseline BASELINE=../old/target/release/beam-sponge BASELINE_SDKS=../old/sdks
bench-baseline: bench-baseline-batch bench-baseline-nexmark

AGAINST_BASELINE = --baseline $(or $(BASELINE),$(error Set BASELINE to another beam-sponge program)) \
	--baseline-sdks $(or $(BASELINE_SDKS),sdks)

bench-baseline-batch: venv bench-build
	$(SPONGE_BENCH) batch $(AGAINST_BASELINE) --scale 0.25 --rounds 2 $(BENCH)

bench-baseline-nexmark: setup-nexmark bench-build
	$(SPONGE_BENCH) nexmark compare $(AGAINST_BASELINE) \
		--queries q1 q5 q11 --modes streaming --scale 0.25 --repeats 1 $(NEXMARK)

# For example: make burst BURST="--queries q5 --cases step". Its work is waiting, so the development build serves.
burst: setup-burst dev-build
	$(SPONGE_BENCH) burst $(BURST)

# For example: make nexmark NEXMARK="--queries q5 sql-q7 query11 --modes streaming"
nexmark: setup-nexmark dev-build
	$(SPONGE_BENCH) nexmark check $(NEXMARK)

# For example: make nexmark-peers NEXMARK="--queries q5 --repeats 1". Delete .cache/nexmark to measure anew.
nexmark-peers: setup-nexmark $(PRISM)
	nexmark/java/run setup-peers
	$(BENCH_BUILD) --bin sponge-ceiling
	PRISM=$(PRISM) $(SPONGE_BENCH) nexmark compare $(NEXMARK)

# Without the native transforms, EC2 and S3.
bench-build:
	$(BENCH_BUILD)

bench-build-all:
	$(BENCH_BUILD) --all-features

# With the test targets, so that dependencies get the same features as in `cargo test`.
dev-build:
	$(DEV_CARGO) build --locked --workspace --all-features --all-targets

setup-java: venv
	tests/conformance/java/run setup

setup-go: venv
	tests/conformance/go/run setup

setup-newest: venv
	tests/conformance/newest-python/run setup

setup-kafka:
	tests/kit/kafka-broker/run setup

setup-kinesis:
	tests/kit/kinesis-emulator/run setup

setup-azure:
	tests/kit/azure-emulator/run setup

setup-beam-java:
	tests/kit/beam-java/run setup

setup-aws: venv
	tests/aws/run setup

setup-burst: setup-nexmark

setup-nexmark: $(VENV)/installed-burst
	nexmark/java/run setup
	nexmark/java/run build

setup-tpch: $(VENV)/installed-burst
	cargo run --locked --quiet --manifest-path nexmark/tpch-queries/Cargo.toml --target-dir $(CACHE)/tpch/target \
		-- $(CACHE)/tpch/queries

venv: $(VENV)/installed

$(VENV)/installed-burst: nexmark/requirements.txt $(VENV)/installed
	$(SPONGE_PYTHON) -m pip install --quiet --disable-pip-version-check -r $< -c tests/requirements.txt
	touch $@

$(VENV)/installed-wheel: ci/wheel-requirements.txt $(VENV)/installed
	$(SPONGE_PYTHON) -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

$(VENV)/installed-page: tests/e2e/page-requirements.txt $(VENV)/installed
	$(SPONGE_PYTHON) -m pip install --quiet --disable-pip-version-check -r $< -c tests/requirements.txt
	touch $@

# The path file makes `beam_sponge` importable from the checkout, with no build.
$(VENV)/installed: tests/requirements.txt
	test -x $(SPONGE_PYTHON) || $(PYTHON) -m venv $(VENV)
	$(SPONGE_PYTHON) -m pip install --quiet --disable-pip-version-check -r $<
	echo $(CURDIR)/sdks/python > "$$(echo $(VENV)/lib/python*/site-packages)/beam_sponge.pth"
	touch $@

$(CACHE)/prism-$(PRISM_VERSION)/prism:
	GOBIN=$(@D) go install github.com/apache/beam/sdks/v2/go/cmd/prism@$(PRISM_VERSION)

$(CACHE)/seaweedfs/bin/weed:
	micromamba create --quiet --yes --prefix $(CACHE)/seaweedfs --channel conda-forge "seaweedfs>=4.18"
