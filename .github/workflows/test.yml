name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.100"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-26, ubuntu-24.04]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Allow user namespaces, which Ubuntu withholds
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: cargo test --workspace --locked
      - run: cargo fmt --all --check
      - run: cargo clippy --workspace --all-targets --locked -- -D warnings
      - if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v3
      - if: runner.os == 'Linux'
        run: .ci/packaging target/debug/ara
      - name: Build the installer package
        if: runner.os == 'macOS'
        run: packaging/macos/pkg "$(packaging/archive target/debug/ara dist)"

  homebrew:
    runs-on: macos-26
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Install from this checkout, as docs/mac.md says
        run: |
          git switch -C main
          brew tap local/ara "$PWD"
          brew install --HEAD local/ara/ara
          brew test local/ara/ara

  container:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      PUBLIC_URL: https://hub.example.com
      POSTGRES_PASSWORD: only-for-this-test
    defaults:
      run:
        working-directory: packaging/container
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: docker compose up --build --wait
      - run: docker compose exec -T hub ara device invite
