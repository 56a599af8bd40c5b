# Builds the wheels and the Java artifact for a tag, and attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, name: linux-x86_64}
          - {runner: ubuntu-24.04-arm, name: linux-aarch64}
          - {runner: macos-15, name: macos-arm64}
          - {runner: macos-15-intel, name: macos-x86_64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - if: runner.os == 'Linux'
        run: make wheel MACHINES="$(uname -m)"
      - if: runner.os == 'macOS'
        run: |
          python -m pip install --constraint tests/requirements.txt maturin
          maturin build --release --compression-level 9 --out dist
      - name: Count words with the wheel, outside the checkout
        run: |
          python -m venv "$RUNNER_TEMP/user"
          "$RUNNER_TEMP/user/bin/pip" install --constraint tests/requirements.txt dist/*.whl
          tests/aws/wheels word-count "$RUNNER_TEMP/user"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist/*.whl
          if-no-files-found: error

  java:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-java@v5
        with:
          distribution: temurin
          java-version: "17"
      - run: |
          mvn --batch-mode --file sdks/java/pom.xml -DskipTests package
          mkdir dist
          for jar in sdks/java/target/beam-runners-sponge-*.jar; do
            cp "$jar" dist/
            cp sdks/java/pom.xml "dist/$(basename "$jar" .jar).pom"
          done
      - uses: actions/upload-artifact@v4
        with:
          name: java
          path: dist/*
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: [wheel, java]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag dist/*
        env:
          GH_TOKEN: ${{ github.token }}
