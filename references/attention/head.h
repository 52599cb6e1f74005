#pragma once

// The inputs of one head of an attention.

#include <array>
#include <optional>
#include <vector>

#include "references/attention/attention.h"

namespace fpconform {

// One head of a tensor, decoded. Heads that share one are neighbours.
class Head {
 public:
  Head(const Tensor& tensor, int64_t head, int64_t heads)
      : tensor_(tensor),
        columns_(tensor.spec().columns()),
        values_(static_cast<size_t>(tensor.spec().rows() * columns_)) {
    first_ = head / (heads / tensor.spec().matrices()) * std::ssize(values_);
    std::array<double, 256> by_code;
    const bool has_table = format().bytes() == 1 && values_.size() > 2 * by_code.size();
    for (Code code = 0; has_table && code < by_code.size(); ++code) by_code[code] = decode(format(), code);
    for (int64_t i = 0; i < std::ssize(values_); ++i)
      values_[i] = has_table ? by_code[tensor.code(first_ + i)] : tensor.value(first_ + i);
  }

  const Format& format() const { return tensor_.format(); }
  int64_t rows() const { return tensor_.spec().rows(); }
  int64_t columns() const { return columns_; }
  const std::vector<double>& values() const { return values_; }
  double at(int64_t row, int64_t column) const { return values_[(row * columns_) + column]; }
  Element element(int64_t row, int64_t column) const {
    return element_of(tensor_, first_ + (row * columns_) + column);
  }

 private:
  const Tensor& tensor_;
  int64_t columns_;
  std::vector<double> values_;
  int64_t first_;
};

struct HeadInputs {
  HeadInputs(const Problem& problem, int64_t head) : HeadInputs(problem, head, head) {}
  // With the keys and values of another query head.
  HeadInputs(const Problem& problem, int64_t head, int64_t other)
      : heads(problem.outputs.front().matrices()),
        causal(parse<Causal>("causal", problem.attribute("causal"))),
        q(problem.input("q"), head, heads),
        k(problem.input("k"), other, heads),
        v(problem.input("v"), other, heads) {
    const auto factor = [&](const char* name, int64_t of) {
      const Tensor* const tensor = problem.find_input(name);
      return tensor == nullptr ? 1 : Head(*tensor, of, heads).at(0, 0);
    };
    logit_scale = factor("alpha", head) * factor("scale_q", head) * factor("scale_k", other);
    value_scale = factor("scale_v", other);
    if (const Tensor* const tensor = problem.find_input("mask")) mask.emplace(*tensor, head, heads);
  }

  // What is added to a logit. Minus infinity hides the key.
  double mask_at(int64_t row, int64_t key) const {
    if (causal != Causal::none && key > row + (causal == Causal::top_left ? 0 : k.rows() - q.rows()))
      return -kInfinity;
    return mask ? mask->at(row, key) : 0;
  }

  int64_t heads;
  Causal causal;
  Head q;
  Head k;
  Head v;
  std::optional<Head> mask;
  double logit_scale;
  double value_scale;
};

}  // namespace fpconform
