#pragma once

// Scaled dot-product attention. docs/operations.md defines it, and docs/bounds.md derives its bound.

#include <vector>

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// Whether the first query is aligned with the first key, or the last with the last.
enum class Causal : uint8_t { none, top_left, bottom_right };
template <>
inline constexpr auto kNames<Causal> = std::array{"none", "top-left", "bottom-right"};

// One for each output. A row without a visible key has the exact value 0.
std::vector<Expectation> expect_attention(const Problem& problem, const Declaration& declaration);

Verdict judge_attention(const Problem& problem, const Outputs& outputs, const Declaration& declared);
void compute_attention(const Problem& problem, Outputs& outputs);

}  // namespace fpconform
