# Builds and tests the wheel of a tag, and attaches it to a draft release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  wheel:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # The runner's own conda is enough for ./dev.
      - name: Build the wheel, and test it outside the checkout
        run: PATH="$PATH:$CONDA/bin" ./dev test-install all

      - name: Check that the tag names its version
        run: ls "dist/fpconform-${GITHUB_REF_NAME#v}-"*.whl

      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/*.whl --draft --verify-tag --generate-notes
