# This workflow has not been run. actionlint checks it, and scripts/wine.sh stands in for Windows.
name: tests
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 } # a test runs version 0.2.0 from the history
      - uses: actions/setup-python@v5
        with: { python-version: "${{ matrix.python }}" }
      - run: python scripts/dev.py demo
      - run: python scripts/dev.py test
