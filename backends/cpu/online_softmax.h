#pragma once

// Attention in f32, with an online softmax over tiles of keys. Both products run on the matmul's register
// tiles.

#include <functional>
#include <limits>
#include <span>

#include "backends/cpu/codec.h"
#include "backends/cpu/gemm.h"

namespace fpconform::cpu {

inline constexpr int64_t kBlockQueries = 32 * kTileRows;
inline constexpr float kHidden = -std::numeric_limits<float>::infinity();

struct Query {
  const std::byte* values;
  std::byte* out;
  int64_t first_key;  // the first that it sees
  int64_t end_key;
  float logit_scale;
  float sink = kHidden;
  const std::byte* mask = nullptr;  // its row
  std::byte* log_sum_exp = nullptr;
};

// One head of K and V.
struct Keys {
  std::function<const std::byte*(int64_t key)> key;
  std::function<const std::byte*(int64_t key)> value;
  float value_scale;
  // If set, they apply the scales of a key's slot to its decoded entry.
  std::function<void(int64_t key, float* entry)> scale_key;
  std::function<void(int64_t key, float* entry)> scale_value;
};

// What all queries of a call share.
struct SoftmaxSetup {
  const Codec& queries;
  const Codec& keys;
  const Codec& values;
  const Codec& mask;
  Encoder out;
  int64_t depth;
  int64_t value_depth;
  float soft_cap;  // 0 for none
};

// At most kBlockQueries. It reads no key before the first that any of them sees, or after the last.
void attend(const SoftmaxSetup& setup, std::span<const Query> queries, const Keys& keys);

}  // namespace fpconform::cpu
