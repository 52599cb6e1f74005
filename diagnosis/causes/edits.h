#pragma once

// Changes to the inputs or the values of a problem, from which the tests of known mistakes are built.

#include <cmath>

#include "diagnosis/causes/failure.h"
#include "references/numerics/rounding.h"

namespace fpconform {

using Names = std::vector<std::string>;
using Edit = std::function<void(Tensor& tensor)>;
// Each variant of a mistake is a sentence, with {} for the tensor, and an edit.
using Variants = std::vector<std::pair<std::string, Edit>>;

// This is the work of decoding, changing and rounding one element.
inline constexpr double kWorkOfEditedElement = 15;

// Replaces each element by value(tensor, index). The values are kept in f32, unless the tensor's own format
// holds them all.
template <class ValueAt>
Edit with_values(ValueAt value) {
  return [=](Tensor& tensor) {
    const auto is_same = [](double left, double right) {
      return left == right || (std::isnan(left) && std::isnan(right));
    };
    Tensor narrow = tensor;
    bool holds = true;
    for (int64_t i = 0; holds && i < tensor.size(); ++i) {
      const double changed = value(tensor, i);
      if (is_same(changed, tensor.value(i))) continue;
      narrow.set_code(i, rounded_code(changed, {&tensor.format()}));
      holds = is_same(narrow.value(i), changed);
    }
    if (holds) {
      tensor = std::move(narrow);
      return;
    }
    Tensor wide({tensor.spec().name, &kF32, tensor.spec().shape});
    for (int64_t i = 0; i < tensor.size(); ++i) wide.set_code(i, rounded_code(value(tensor, i), {&kF32}));
    tensor = std::move(wide);
  };
}

template <class Change>
Edit mapping(Change change) {
  return with_values([=](const Tensor& old, int64_t i) { return change(old.value(i)); });
}

inline Edit filled_with(double value) {
  return mapping([=](double) { return value; });
}

// Returns true if the edit changes one of the named inputs, and the outputs are then right.
bool fits_edit(const Failure& failure, const Names& names, const Edit& edit);

// Returns the sentence of the first variant that fits one of the tensors, or all of them together.
Match first_fitting(const Failure& failure, const Names& names, const Variants& edits);

// Runs the test on the subproblem with the most wrong outputs, or on the problem if it has no subproblems.
Match on_plain_problem(const Failure& failure, MistakeTest* test);

// Returns where a loop may end too early: one position short, or with its last whole tile. The fits find any
// other range that is lost.
std::vector<int64_t> early_ends(int64_t extent);

// Returns the same codes, taken as another format.
Tensor relabelled(const Tensor& tensor, const Format& format);

// Reads each element from another place along one axis, counted from the last. A place outside stays.
Edit moving(size_t from_end, const std::function<int64_t(int64_t)>& source);

// Tries each of the usual wrong indices along one axis, counted from the last.
Match slipped(const Failure& failure, const Names& names, size_t from_end, std::string_view axis);

// Returns true if each output is the right rounding of the changed value.
template <class Change>
bool fits_with(const Failure& failure, Change change) {
  const Encoding encoding = failure.problem.out_encoding();
  return failure.is_rounded_by(
      [&](double exact) { return rounded_code(std::isfinite(exact) ? change(exact) : exact, encoding); });
}

}  // namespace fpconform
