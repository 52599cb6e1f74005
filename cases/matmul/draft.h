#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "cases/random.h"
#include "cases/values.h"
#include "framework/problem.h"

namespace fpconform {

// Which operands have zero points. With `offsets`, B has what its zero points times its scales take away.
enum class Zeros : uint8_t { none, of_a, of_b, of_both, offsets };

struct Scaling {
  std::string name;
  const Format* format;  // null if there are no scales
  Block a;
  Block b;
  bool two_level = false;  // alpha carries the product of two per-tensor scales
  bool scales_a = true;
  Zeros zeros = Zeros::none;

  // These return the most and the fewest K positions of a block that ends before K does, or else kWhole.
  int64_t longest_group() const { return std::max(a.columns, b.columns); }
  int64_t shortest_group() const {
    return a.columns == kWhole || b.columns == kWhole ? longest_group() : std::min(a.columns, b.columns);
  }
  bool varies_along_k() const { return format != nullptr && longest_group() != kWhole; }
  bool has_equal_groups() const { return varies_along_k() && a.columns == b.columns; }
};

struct MatmulSetup {
  const Format* a;
  const Format* b;
  const Format* out;
  std::shared_ptr<const Scaling> scaling;

  bool has_fp8_operands() const { return a->bits() == 8 && b->bits() == 8; }
  bool has_wide_output() const { return out->exponent_bits == kF32.exponent_bits; }
  bool has_tiny_products() const { return small_step(*a) * small_step(*b) < 0x1p-6; }
  // Returns whether the sums of small elements need a scale_out to land in the output's range.
  bool needs_scale_out() const;
};

struct Dimensions {
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t batch = 0;  // 0 for tensors without a batch dimension
};

// One operand and its scales. Rows count on through the batch.
class DraftOperand {
 public:
  DraftOperand(Problem& problem, const std::string& name, const Format& format, Shape shape,
               const Format* scale_format, Block block);

  Tensor& data() const { return data_; }
  const Format& format() const { return data_.format(); }
  double step() const { return small_step(format()); }
  int64_t rows() const { return data_.size() / depth(); }
  int64_t depth() const { return data_.spec().columns(); }
  double at(int64_t row, int64_t k) const { return data_.value((row * depth()) + k); }
  void set(int64_t row, int64_t k, double value) { store(data_, (row * depth()) + k, value); }
  void set_code(int64_t row, int64_t k, Code code) { data_.set_code((row * depth()) + k, code); }

  // Null without scales, which then read as 1.
  Tensor* scales() const { return scales_; }
  const Block& block() const { return block_; }
  int64_t groups() const { return ceil_div(depth(), block_.columns); }
  int64_t scale_index(int64_t row, int64_t k) const { return block_.scale_index(data_.spec(), row, k); }
  double scale_at(int64_t row, int64_t k) const {
    return scales_ == nullptr ? 1 : scales_->value(scale_index(row, k));
  }
  void set_scale(int64_t row, int64_t k, double value) { store(*scales_, scale_index(row, k), value); }

 private:
  Tensor& data_;
  Block block_;
  Tensor* scales_ = nullptr;
};

struct OperandShapes {
  Shape a;
  Shape b;
  Shape out;
};

// A matmul problem while a generator fills it. It starts with zero elements and scales of 1. Its integers are
// signed and have no zero points until it is finished.
class MatmulDraft {
 public:
  MatmulDraft(const MatmulSetup& setup, const Dimensions& dimensions);
  MatmulDraft(const MatmulSetup& setup, const OperandShapes& shapes);
  MatmulDraft(const MatmulDraft&) = delete;
  MatmulDraft& operator=(const MatmulDraft&) = delete;
  ~MatmulDraft() = default;

  const MatmulSetup& setup() const { return setup_; }
  Problem& problem() { return problem_; }
  DraftOperand& a() { return a_; }
  DraftOperand& b() { return b_; }

  // alpha and scale_out are 1 until they are set.
  double scalar(std::string_view name) const;
  void set_scalar(const std::string& name, double value);
  // Returns a power of two that puts the outputs in their upper binades, or 1 if they need no scale_out.
  double fitting_scale_out() const;

  void omit_scale_out() { omits_scale_out_ = true; }
  // Otherwise the zero points are such that each element keeps its value.
  void take_any_zero_points() { takes_any_zeros_ = true; }

  // Gives a result that needs a scale_out one, unless it has one or is to have none, and integers their
  // formats and their zero points.
  Problem finish(Random& random);

 private:
  void finish_integers(const DraftOperand& operand, const Format& format, bool has_zeros, Random& random);

  MatmulSetup setup_;
  Problem problem_;
  DraftOperand a_;
  DraftOperand b_;
  bool omits_scale_out_ = false;
  bool takes_any_zeros_ = false;
};

}  // namespace fpconform
