name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/cache@v4
        with:
          path: ~/.cache/weir
          key: tools-${{ hashFiles('Cargo.lock', 'tests/scripts/tools.sh') }}
          restore-keys: tools-
      - run: .ci/run
        env:
          WEIR_IMAGES: official
      - uses: actions/upload-artifact@v4
        with:
          name: weir
          path: target/package/*.tar.gz*

  matrix:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        command:
          - matrix envoy-oldest
          - matrix redis-6.2
          - matrix redis-7
          - matrix redis-8
          - matrix valkey
          - check-install
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: ./build.sh ${{ matrix.command }}
