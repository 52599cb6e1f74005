# Runs the checks of every commit, and this commit's slice of the rest.
name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The number of commits chooses the slice.
          fetch-depth: 0

      # The runner's own conda is enough for ./dev.
      - name: Run the checks
        run: PATH="$PATH:$CONDA/bin" .ci/run

      - name: Keep each step's output
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: logs
          path: build-ci
