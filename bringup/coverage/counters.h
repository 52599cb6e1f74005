#pragma once

// There is a counter for each kind of operation. Each adds its bins to a group, and says how many of the
// problem's outputs it examined.

#include <functional>

#include "framework/coverage.h"
#include "operations/operation.h"

namespace fpconform {

// Counts conversions, quantizers and elementwise operations, which round each output once.
void count_pointwise(const Problem& problem, const Outputs& outputs, const Declaration& declaration,
                     CoverGroup& group);

// Counts a matmul. One that is 1 / `share` of a larger problem gets that much of the cost limit.
void count_dot_products(const Problem& problem, const Outputs& outputs, const Declaration& declaration,
                        int64_t share, CoverGroup& group);

// A visit gets some neighbouring outputs of one row, and what is expected of them.
using RunVisit = std::function<void(int64_t matrix, const Region& run, Expectations& expected)>;

// Visits every output, or if there are more than `most`, about that many in runs that are spread evenly.
// Returns the count of those visited.
int64_t visit_sample(const OutputReference& reference, int64_t most, const RunVisit& visit);

// Returns null if the way has no such output.
const OutputReference* reference_of_output(const Way& way, std::string_view name);

}  // namespace fpconform
