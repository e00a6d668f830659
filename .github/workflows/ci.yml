name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The checks build release 1 from history.
      - run: rustup toolchain install stable --profile minimal --component clippy,rustfmt
      - run: .ci/run

  variants:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - run: rustup toolchain install stable --profile minimal --component clippy
      - run: sudo apt-get update && sudo apt-get install --yes postgresql pgbouncer libpq-dev libsqlite3-dev
      - run: scripts/check-variants
      - run: scripts/check-upgrade

  oldest-rust:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      RUSTUP_TOOLCHAIN: "1.89"
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --locked
      - run: cargo check --locked -p outbox --features diesel-async,rusqlite,tokio-postgres

  consumers:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install stable --profile minimal --component clippy
      - run: sudo apt-get update && sudo apt-get install --yes postgresql libpq-dev libssl-dev
      - run: scripts/check-consumers

  type-check-systems:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install stable --profile minimal --component clippy
      - run: rustup target add aarch64-apple-darwin x86_64-pc-windows-msvc
      - run: scripts/check-systems

  systems:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install stable --profile minimal
      - run: cargo build --locked -p cli
      - run: cargo test --locked -p outbox -p storage-memory
      - run: cargo test --locked -p storage-sqlite --test conformance

  semver:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - run: rustup toolchain install stable --profile minimal
      - run: sudo apt-get update && sudo apt-get install --yes libpq-dev
      - run: cargo install --locked cargo-semver-checks
      - run: scripts/check-semver
