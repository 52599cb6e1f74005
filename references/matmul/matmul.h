#pragma once

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// For a program that owns its process. Between the many small products of a run, OpenBLAS's threads would
// spin on the cores that the kernels need.
void keep_blas_to_one_thread();

// A failed verdict notes the known accumulators that would have accepted the outputs.
Verdict judge_matmul(const Problem& problem, const Outputs& outputs, const Declaration& declaration);
void compute_matmul(const Problem& problem, Outputs& outputs);

}  // namespace fpconform
