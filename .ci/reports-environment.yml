name: fpconform-reports
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - actionlint
  - jsonschema
  - junitparser
  - markdown-it-py
  - pytest
  - selenium
  - shellcheck
