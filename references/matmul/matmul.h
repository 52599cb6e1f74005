#pragma once

#include <functional>

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

Verdict judge_matmul(const Problem& problem, const Outputs& outputs, const Declaration& declaration);
void compute_matmul(const Problem& problem, Outputs& outputs);

// The bits that the declared unit gives. Throws UsageError if it has no model.
void compute_matmul_on_model(const Problem& problem, const Declaration& declaration, Outputs& outputs);
// The same, from several threads at once. Rows count on through the batch.
void for_each_modelled_output(const Problem& problem, const Declaration& declaration,
                              const std::function<void(int64_t row, int64_t column, Code code)>& visit);

}  // namespace fpconform
