// The kernel source, built for the processor once for each target.

#include "backends/hip/emulated_builtins.h"

#include "backends/hip/kernels.hip"
