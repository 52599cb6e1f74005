# Builds with clang-cl on Windows itself, and runs the smoke tier and the unit tests.
name: windows

on:
  workflow_dispatch:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  clang-cl:
    runs-on: windows-2022
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Install the dependencies
        run: >
          & "$env:CONDA\Scripts\conda.exe" create --yes --quiet --prefix "$env:RUNNER_TEMP\deps"
          --override-channels --channel conda-forge
          cli11 fmt gmock gtest libboost-devel libhwy nlohmann_json pugixml tomlplusplus xxhash

      - name: Build
        run: |
          cmake -S . -B build -T ClangCL "-DCMAKE_PREFIX_PATH=$env:RUNNER_TEMP\deps\Library" -DFPCONFORM_ONEDNN=OFF
          if ($LASTEXITCODE) { exit $LASTEXITCODE }
          cmake --build build --config Release --parallel --target fpconform_tests fpconform_reference_tests

      - name: Test
        run: |
          $env:PATH = "$env:RUNNER_TEMP\deps\Library\bin;$env:PATH"
          build\fpconform.exe run --tier smoke --backend all
          if ($LASTEXITCODE) { exit $LASTEXITCODE }
          ctest --test-dir build --build-config Release --output-on-failure --no-tests=error --label-regex unit
