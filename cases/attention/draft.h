#pragma once

// An attention problem while a generator fills it. Random inputs spread the weight over many keys and hide
// most faults, so the generators set the logits.

#include <cmath>

#include "cases/values.h"

namespace fpconform::attending {

struct Sizes {
  int64_t heads;
  int64_t kv_heads;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t value_depth;
};

class Draft {
 public:
  Draft(const Format& queries, const Format& format, const Sizes& sizes, Random& draws, int number)
      : size(sizes),
        random(draws),
        part(number),
        q(problem.add_input("q", queries, {size.heads, size.queries, size.depth})),
        k(problem.add_input("k", format, {size.kv_heads, size.keys, size.depth})),
        v(problem.add_input("v", format, {size.kv_heads, size.keys, size.value_depth})) {}

  // Scales that all differ from 1 and from each other, for the tensors that are FP8. A raw product of 1 is a
  // logit of `factor`.
  void set_scales(double factor, bool by_head = false) {
    double in_logits = 1;
    for (const auto& [data, usual] : {std::pair{&q, 0.375}, {&k, 1.75}, {&v, 0.75}}) {
      if (data->format().bits() > 8) continue;
      Tensor& scale = problem.add_input("scale_" + data->spec().name, kF32,
                                        {by_head ? data->spec().matrices() : 1, 1, 1});
      for (int64_t head = 0; head < scale.size(); ++head)
        store(scale, head, usual * (1 + (0.25 * static_cast<double>(head))));
      if (data != &v) in_logits *= usual;
    }
    store(problem.add_input("alpha", kF32, {1}), 0, factor / in_logits);
  }

  // Gives every query the raw product level(key), in eighths from -8 to 8. The other positions hold numbers
  // that meet zeros.
  template <class Level>
  void set_levels(Level level) {
    const int64_t coarse = random.below(size.depth / 2);
    const int64_t fine = size.depth - 1 - coarse;
    for (int64_t i = 0; i < q.size(); ++i) {
      const int64_t d = i % size.depth;
      double value = d % 2 == 0 ? random.between(-2, 2) : 0;
      if (d == coarse || d == fine) value = d == coarse ? 1 : 0.125;
      store(q, i, value);
    }
    for (int64_t row = 0; row < size.kv_heads * size.keys; ++row) {
      const double wanted = level(row % size.keys);
      for (int64_t d = 1; d < size.depth; d += 2) store(k, (row * size.depth) + d, random.between(-2, 2));
      store(k, (row * size.depth) + coarse, std::round(wanted));
      store(k, (row * size.depth) + fine, std::round(8 * (wanted - std::round(wanted))));
    }
  }

  // Even columns are all ones, so their outputs must be the scale, whatever the weights. The others tell keys
  // apart.
  void set_values() {
    for (int64_t i = 0; i < v.size(); ++i)
      store(v, i, i % size.value_depth % 2 == 0 ? 1 : random.between(-3, 8));
  }

  template <class Value>
  void set_mask(int64_t heads, Value value) {
    Tensor& mask = problem.add_input("mask", kF32, {heads, size.queries, size.keys});
    for (int64_t i = 0; i < mask.size(); ++i)
      store(mask, i, value(i / size.keys % size.queries, i % size.keys));
  }

  Problem problem{.op = "attention"};
  Sizes size;
  Random& random;
  int part;
  Tensor& q;
  Tensor& k;
  Tensor& v;
};

using FillAttention = void(Draft& draft);

FillAttention varied, all_ones, uniform, one_hot, rising, late_maximum, strong_among_weak, large_logits,
    large_raw_logits, head_scales, ordinary_data, nan_query, nan_value, padded, additive_mask, hidden_rows,
    every_key, every_key_masked;

// The maximum rises by this much in each part of late_maximum.
inline constexpr std::array kRises{0.625, 1.25, 2.0, 2.625, 4.0, 8.0};

// The least depth that a generator can fill. Most set logits through two positions, or spell a key's number.
int64_t least_depth(FillAttention* fill, int64_t keys);

}  // namespace fpconform::attending
