#pragma once

// The inputs of one head of an attention.

#include <array>
#include <boost/align/aligned_allocator.hpp>
#include <boost/core/noinit_adaptor.hpp>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "framework/keys/attention.h"
#include "framework/keys/elementwise.h"
#include "framework/keys/matmul.h"
#include "references/attention/attention.h"
#include "references/numerics/portable_math.h"
#include "references/numerics/runs.h"
#include "references/numerics/vectors.h"

namespace fpconform {

// A vector whose new elements hold nothing yet, for arrays that are too large to clear in vain.
template <class Number>
using RawVector = std::vector<Number, boost::noinit_adaptor<boost::alignment::aligned_allocator<Number, 64>>>;

// One head of a tensor, decoded. Heads that share one are neighbours.
class Head {
 public:
  struct Entry {
    int64_t row;
    int64_t column;
    double value;
  };

  Head(const Tensor& tensor, int64_t head, int64_t heads)
      : tensor_(tensor),
        rows_(tensor.spec().rows()),
        columns_(tensor.spec().columns()),
        values_(static_cast<size_t>(rows_ * columns_)) {
    first_ = head / (heads / tensor.spec().matrices()) * std::ssize(values_);
    for (int64_t done = 0; done < std::ssize(values_); done += kDecodedAtOnce) {
      const int64_t count = std::min(kDecodedAtOnce, std::ssize(values_) - done);
      decode_run(tensor, first_ + done, count, &values_[done]);
      note_magnitudes(&values_[done], count);
    }
  }

  const Format& format() const { return tensor_.format(); }
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  std::span<const float> values() const { return values_; }
  // It is infinite if there is a NaN.
  double largest_magnitude() const { return std::bit_cast<float>(std::min(largest_, kBitsOfInfinity)); }
  // Returns true if products of elements, and of their squares, neither overflow f32 nor underflow.
  bool is_moderate() const {
    return largest_magnitude() <= 0x1p24 && std::bit_cast<float>(below_least_ + 1) >= 0x1p-30F;
  }
  const float* row(int64_t index) const { return &values_[index * columns_]; }
  double at(int64_t row, int64_t column) const { return values_[(row * columns_) + column]; }
  // Sets the entries that are not finite to zero, and returns them.
  std::vector<Entry> take_nonfinite() {
    std::vector<Entry> taken;
    if (std::isfinite(largest_magnitude())) return taken;
    largest_ = 0;
    for (int64_t at = 0; at < std::ssize(values_); ++at) {
      if (!std::isfinite(values_[at]))
        taken.push_back({at / columns_, at % columns_, std::exchange(values_[at], 0.0F)});
      largest_ = std::max(largest_, std::bit_cast<uint32_t>(std::fabs(values_[at])));
    }
    return taken;
  }
  void add_row_of_zeros() { values_.resize(static_cast<size_t>(++rows_ * columns_), 0); }

 private:
  static constexpr int64_t kDecodedAtOnce = 4096;
  static constexpr uint32_t kBitsOfInfinity = 0x7F800000;

  // Magnitudes are in the order of their bits, and taking 1 from those makes a zero the largest.
  void note_magnitudes(const float* values, int64_t count) {
    std::tie(largest_, below_least_) = vectorized([values, count, most = largest_, least = below_least_] {
      std::pair found(most, least);
      for (int64_t i = 0; i < count; ++i) {
        const uint32_t bits = std::bit_cast<uint32_t>(values[i]) & 0x7FFFFFFFU;
        found = {std::max(+found.first, +bits), std::min(+found.second, bits - 1)};
      }
      return found;
    });
  }

  const Tensor& tensor_;
  int64_t rows_;
  int64_t columns_;
  RawVector<float> values_;
  int64_t first_;
  uint32_t largest_ = 0;
  uint32_t below_least_ = kBitsOfInfinity - 1;
};

// Returns the size below which no step overflows on the way from a sum to a weight, in the declared format of
// logits. The margin covers a factor of log2(e), and the difference of two logits.
inline double largest_safe_logit(const Declaration& declaration) {
  return power_of_two(declaration.attention->logits->max_exponent() - 1);
}

// A kernel that stores its logits in 16 bits has a whole row of them, and may round the finished softmax.
inline bool may_divide_before_rounding(const Declaration& declaration) {
  return declaration.attention->logits != &kF32 && declaration.attention->probabilities->bits() == 16;
}

// The error of a kernel that rounds an output before it applies V's scale.
struct EarlyRounding {
  double error(double size) const { return share == 0 ? 0 : (share * size) + least; }

  double share = 0;
  double least = 0;
};

struct HeadInputs {
  HeadInputs(const Problem& problem, int64_t head) : HeadInputs(problem, head, head) {}
  // With the keys and values of another query head.
  HeadInputs(const Problem& problem, int64_t head, int64_t other)
      : heads(problem.input("q").spec().matrices()),
        causal(parse<Causal>("causal", problem.attribute("causal"))),
        out(*problem.find_output("out")->format),
        q(problem.input("q"), head, heads),
        k(problem.input("k"), other, heads),
        v(problem.input("v"), other, heads),
        keys(k.rows()),
        window(std::llround(problem.scalar("window", 0))),
        soft_cap(problem.scalar("softcap", 0)),
        mask(problem.find_input("mask")) {
    const auto factor = [&](const char* name, int64_t of) {
      const Tensor* const tensor = problem.find_input(name);
      return tensor == nullptr ? 1 : Head(*tensor, of, heads).at(0, 0);
    };
    logit_scale = factor("alpha", head) * factor("scale_q", head) * factor("scale_k", other);
    value_scale = factor("scale_v", other);
    if (mask != nullptr) first_of_mask = head / (heads / mask->spec().matrices()) * q.rows() * keys;
    const Tensor* const sinks = problem.find_input("sinks");
    if (sinks == nullptr) return;
    // A sink is one more key, which has no value and which every query sees.
    sink = sinks->value(head % sinks->size());
    k.add_row_of_zeros();
    v.add_row_of_zeros();
  }

  // Returns q times k in float64, for callers that need only a few.
  double product(int64_t query, int64_t key) const {
    return std::inner_product(q.row(query), q.row(query) + q.columns(), k.row(key), 0.0, std::plus(),
                              [](double left, double right) { return left * right; });
  }

  // From a scaled product to a logit without its mask.
  double capped(double logit) const {
    return soft_cap == 0 ? logit : soft_cap * portable::tanh(logit / soft_cap);
  }
  // What the cap's own arithmetic adds to a logit's error. A tanh that is made from exp has an absolute one.
  double cap_error(const Declaration& declaration) const {
    return std::fabs(soft_cap) * 0x1p-23 *
           (declaration.elementwise->function_ulps + declaration.elementwise->tanh_ulps + 4);
  }

  // False if no logit can overflow f32 or be NaN before its mask is added.
  bool may_have_wild_logits() const {
    return !(q.largest_magnitude() * k.largest_magnitude() * static_cast<double>(q.columns()) *
                 std::max(1.0, std::fabs(logit_scale)) <
             0x1p125);
  }

  // False if no output can be NaN because of its inputs or of an overflow in its logits.
  bool may_give_nan(const Declaration& declaration) const {
    return may_have_wild_logits() || declaration.attention->logits == &kF16 ||
           std::isinf(v.largest_magnitude());
  }

  EarlyRounding rounding_before_scale(const Declaration& declaration) const {
    if (declaration.matmul->scale_order != ScaleOrder::after_rounding || out.bits() != 16) return {};
    return {power_of_two(-out.fraction_bits - 1), magnitude_value(out, 1) * std::fabs(value_scale)};
  }

  // The first key that causality and the window leave to a query, and the one after the last.
  std::pair<int64_t, int64_t> keys_in_reach(int64_t row) const {
    const int64_t next = row + 1 + (causal == Causal::top_left ? 0 : keys - q.rows());
    return {window > 0 ? std::clamp<int64_t>(next - window, 0, keys) : 0,
            causal == Causal::none ? keys : std::clamp<int64_t>(next, 0, keys)};
  }

  // What is added to a logit. Minus infinity hides the key.
  double mask_at(int64_t row, int64_t key) const {
    if (key == keys) return sink;
    if (const auto [first, end] = keys_in_reach(row); key < first || key >= end) return -kInfinity;
    return mask == nullptr ? 0 : mask->value(first_of_mask + (row * keys) + key);
  }

  // Writes mask_at of some neighbouring keys, `step` elements apart.
  void write_masks(int64_t row, int64_t first_key, int64_t count, double* to, int64_t step) const {
    const auto [first, end] = keys_in_reach(row);
    for (int64_t key = first_key; key < first_key + count; ++key) {
      const bool is_plain = mask == nullptr && key != keys;
      const double if_plain = key < first || key >= end ? -kInfinity : 0;
      to[(key - first_key) * step] = is_plain ? if_plain : mask_at(row, key);
    }
  }

  int64_t heads;
  Causal causal;
  const Format& out;
  Head q;
  Head k;
  Head v;
  int64_t keys;  // without the sink
  int64_t window;
  double soft_cap;
  double sink = -kInfinity;
  const Tensor* mask;  // or null; it is too large to decode
  int64_t first_of_mask = 0;
  double logit_scale;
  double value_scale;
};

}  // namespace fpconform
