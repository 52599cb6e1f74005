name: fpconform-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-tools
  - cuda-nvvm-tools
  - cuda-crt
  - cuda-cudart-dev
  - cuda-driver-dev
  - libcublas-dev
