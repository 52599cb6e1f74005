// Every kernel of the hip backend. The shared ones build on the scalar instructions, so those come first.

#include "backends/hip/kernels_scalar.h"

#include "backends/gpu/kernels/pointwise.h"
#include "backends/gpu/kernels/weights.h"
#include "backends/hip/kernels_matrix.h"
