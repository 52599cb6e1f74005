#pragma once

// The scales of bitsandbytes may be quantized themselves: each is then an index into `nested_code`.

#include "framework/problem.h"

namespace fpconform {

inline constexpr int64_t kNestedBlock = 256;

inline bool has_nested_scales(const Problem& problem) { return problem.find_input("nested_code") != nullptr; }

// Whether the product of a code's value and its block's scale is rounded before the offset is added.
enum class Unnesting : uint8_t { in_two_steps, fused };

Problem with_plain_scales(const Problem& problem, Unnesting way = Unnesting::in_two_steps);

}  // namespace fpconform
