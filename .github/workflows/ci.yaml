name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-24.04
    # Debian, as root: .ci/web installs Chromium and promtool with apt-get.
    # .ci/image makes namespaces of its own.
    container: {image: "rust:1.95-bookworm", options: --privileged}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: shim-examples/go/go.mod
          cache: false
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: apt-get update -qq && apt-get install -y -qq python3-venv
      - run: rustup component add clippy rustfmt
      - run: .ci/run
