# Runs every check whole, each night.
name: thorough

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The number of commits chooses the slice.
          fetch-depth: 0

      # The runner's own conda is enough for ./dev.
      - name: Run the checks
        run: PATH="$PATH:$CONDA/bin" ./dev thorough

      - name: Keep each step's output
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: logs
          path: build-ci
