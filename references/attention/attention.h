#pragma once

// Scaled dot-product attention. docs/operations.md defines it, and docs/bounds.md derives its bound.

#include "references/check/reference.h"

namespace fpconform {

// Whether the first query is aligned with the first key, or the last with the last.
enum class Causal : uint8_t { none, top_left, bottom_right };
template <>
inline constexpr auto kNames<Causal> = std::array{"none", "top-left", "bottom-right"};

// A row without a visible key has the exact value 0.
MakeReference attention_reference;
void compute_attention(const Problem& problem, Outputs& outputs);

}  // namespace fpconform
