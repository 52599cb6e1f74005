# Gates a change on real hardware. The runner has the GPU, and fpconform on its PATH.
name: conformance

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  conformance:
    runs-on: [self-hosted, linux]
    timeout-minutes: 120
    env:
      # Without this, a runner that has lost its GPU could pass on another backend or another target.
      FPCONFORM_REQUIRE_TARGET: gfx950
    steps:
      - uses: actions/checkout@v4

      - name: Run on every GPU
        run: >
          fpconform run --backend hip --device all --jobs 4
          --json report.json --html report.html --junit report.xml --markdown summary.md

      # The baseline is the report.json of the last run that was signed off.
      - name: Compare with the baseline
        if: ${{ !cancelled() && hashFiles('baseline.json') != '' && hashFiles('report.json') != '' }}
        run: fpconform compare baseline.json report.json --html changes.html --markdown summary-of-changes.md

      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('summary.md') != '' }}
        run: cat summary*.md >> "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: conformance
          path: |
            report.*
            changes.html
            fpconform-reproducers/
