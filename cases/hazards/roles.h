#pragma once

// A problem as hazards see it: its tensors by their roles in the signature, and not by their names.

#include <optional>
#include <span>

#include "cases/random.h"
#include "framework/signature.h"

namespace fpconform::hazards {

// The steps that lead from an operation's operands to its result.
enum class Steps : uint8_t {
  pointwise,  // one function of elements at the same position
  scaling,    // elements times their scales
  quantizer,  // elements divided by a scale, which may follow from them
  norm,       // a quantizer of rows that are divided by their root mean square
  gate,       // a quantizer of each row's second half, times an activation of its first
  sums,       // sums of products of two operands
  softmax,    // a mean of the third operand, whose logits are sums of products of the first two
};

// One factor of a product, which can be multiplied by a power of two without losing a bit.
class Factor {
 public:
  // The tensors move together, as a scale and its offset do.
  explicit Factor(std::vector<Tensor*> tensors, bool is_fixed = false);
  // Takes the first or the second half of each row.
  static Factor half_of(Tensor& tensor, int half);

  // It then goes no further than this format's normal values do.
  void keep_within(const Format& range) { range_ = &range; }
  // Returns how many binades it can move up, for a direction of 1, or down, for -1.
  int room(int direction) const;
  double largest() const;
  void shift(int binades) const;

 private:
  template <class Visit>
  void for_each_element(Visit visit) const;

  std::vector<Tensor*> tensors_;
  bool is_fixed_;
  std::optional<int> half_;
  const Format* range_ = nullptr;
};

using Factors = std::vector<Factor>;

Factors operator+(Factors first, const Factors& second);

// Multiplies the product of the factors by up to 2^binades, which they share as evenly as their room allows.
// Returns the binades by which it moved.
int shift_product(const Factors& factors, int binades);
int room_of_product(const Factors& factors, int direction);

// An operand, with the tensors that give its elements their values. Rows count on through the batch.
class Operand {
 public:
  Operand(Problem& problem, const Signature& signature, Tensor& tensor);

  Tensor& tensor() const { return *elements_; }
  const Format& format() const { return elements_->format(); }
  int64_t columns() const { return elements_->spec().columns(); }
  int64_t rows() const { return elements_->size() / columns(); }

  // These take an element less its zero point, and without its scales. `set` stores the nearest value.
  double at(int64_t row, int64_t column) const;
  void set(int64_t row, int64_t column, double value) const;
  // Replaces each element with change(row, column, value).
  template <class Change>
  void change_each(Change change) const {
    for (int64_t row = 0, count = rows(), width = columns(); row < count; ++row) {
      for (int64_t column = 0; column < width; ++column)
        set(row, column, change(row, column, at(row, column)));
    }
  }
  // Gives the last column the codes, the scales and the zero points of the first.
  void repeat_first_column() const;
  // Gives all elements the largest of their scales, and its offset.
  void level_scales() const;

  void keep_scales_within(const Format& range) { range_of_scales_ = &range; }
  Factors elements() const;
  Factors scales() const;
  Factors whole() const { return elements() + scales(); }
  std::span<Tensor* const> scale_tensors() const { return scales_; }

 private:
  double zero_point(int64_t row, int64_t column) const;

  Tensor* elements_;
  std::vector<Tensor*> scales_;
  Tensor* zero_points_ = nullptr;
  Tensor* offsets_ = nullptr;
  const Format* range_of_scales_ = nullptr;
  Block block_;  // of the zero points
};

struct Roles {
  Roles(Problem& whole, const Signature& signature, Steps kind);

  const Operand& left() const { return operands.front(); }
  bool has_products() const { return steps == Steps::sums || steps == Steps::softmax; }
  bool quantizes() const { return steps == Steps::quantizer || steps == Steps::norm || steps == Steps::gate; }
  // Returns the values of a softmax, or null. Those of MLA are a part of the keys, and have no role apart.
  const Operand* values() const {
    return steps == Steps::softmax && operands.size() > 2 ? &operands[2] : nullptr;
  }

  // These return the factors of each term of a sum, or of each element that is scaled.
  Factors elements() const;
  Factors scales() const;

  // Returns about the largest magnitude of a sum of products of elements, without scales.
  double raw_sum_size(Random& random) const;
  // Moves the largest results to about 2^exponent, as far as the factors have room.
  void move_results_to(int exponent, Random& random) const;

  Problem& problem;
  Steps steps;
  std::vector<Operand> operands;   // in the signature's order
  std::vector<Tensor*> gains;      // single numbers that multiply each term
  std::vector<Tensor*> addends;    // that are added to the sums; a softmax's sinks are among them
  Tensor* output_scale = nullptr;  // multiplies the addends too; without any, it is a gain
  Tensor* weight = nullptr;        // of a norm
};

// Moves as many binades as there is room for, up to `most`, from one part of a term's factors to the rest.
// The result keeps its value, and every intermediate that holds more of one part leaves its usual range.
void trade(const Factors& rising, const Factors& falling, int most);

}  // namespace fpconform::hazards
