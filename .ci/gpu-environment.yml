name: fpconform-gpu
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=23
  - lld
  - cuda-cuobjdump
  - cuda-nvdisasm
  # The tests need this release: its hiprtc crashes on newer targets.
  - hip-runtime-amd=6.3
