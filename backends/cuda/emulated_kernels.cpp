// The kernel source, built for the processor once for each target.

#include "backends/cuda/emulated_ptx.h"

#include "backends/cuda/kernels.cu"
