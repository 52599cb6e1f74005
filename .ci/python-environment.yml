name: fpconform-python
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - auditwheel
  - huggingface_hub
  - iverilog
  - ml_dtypes
  - mypy
  - nanobind
  - numpy
  - patchelf
  - pip
  - pytest
  - pytorch-cpu=2.13
  - ruff
  - safetensors
  - scikit-build-core
  - pip:
      - gfloat
