#pragma once

// Changes to the inputs or the values of a problem, from which explanations are built.

#include <cmath>

#include "diagnosis/causes/causes.h"
#include "references/numerics/rounding.h"

namespace fpconform {

using Names = std::vector<std::string>;
using Edit = std::function<void(Tensor& tensor)>;

inline constexpr double kWorkOfEditedElement = 15;

// The new values are kept in f32, unless the tensor's own format holds them all.
template <class ValueAt>
Edit with_values(ValueAt value) {
  return [=](Tensor& tensor) {
    Tensor wide({tensor.spec().name, &kF32, tensor.spec().shape});
    Tensor narrow = tensor;
    bool holds = true;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const double changed = value(tensor, i);
      wide.set_code(i, rounded_code(changed, {&kF32}));
      if (changed == tensor.value(i) || (std::isnan(changed) && std::isnan(tensor.value(i)))) continue;
      narrow.set_code(i, rounded_code(changed, {&tensor.format()}));
      holds = holds && (narrow.value(i) == changed || (std::isnan(changed) && std::isnan(narrow.value(i))));
    }
    tensor = holds ? std::move(narrow) : std::move(wide);
  };
}

template <class Change>
Edit mapping(Change change) {
  return with_values([=](const Tensor& old, int64_t i) { return change(old.value(i)); });
}

// True if the edit changes one of the named inputs, and the outputs are then right.
inline bool fits_edit(const Failure& failure, const Names& names, const Edit& edit) {
  int64_t edited = 0;
  for (const Tensor& input : failure.problem.inputs)
    edited += contains(names, input.spec().name) ? input.size() : 0;
  if (edited == 0 || failure.fits_any_nan() ||
      !failure.budget().spend(kWorkOfEditedElement * static_cast<double>(edited)))
    return false;
  Problem other = failure.problem;
  bool changed = false;
  for (Tensor& input : other.inputs) {
    if (!contains(names, input.spec().name)) continue;
    edit(input);
    const Tensor& old = failure.problem.input(input.spec().name);
    changed = changed || &old.format() != &input.format() || !std::ranges::equal(old.bytes(), input.bytes());
  }
  return changed && failure.is_right_for(other);
}

// The first of the edits that fits one of the tensors, or all together. Its text has {} for the tensor.
Explanation first_fitting(const Failure& failure, const Names& names,
                          const std::vector<std::pair<std::string, Edit>>& edits);

Tensor relabelled(const Tensor& tensor, const Format& format);

// Each element is read from another place along one axis, counted from the last. A place outside stays.
Edit moving(size_t from_end, const std::function<int64_t(int64_t)>& source);

// One of the tensors, or all together, is read with a wrong index along one axis.
Explanation slipped(const Failure& failure, const Names& names, size_t from_end, std::string_view axis);

// True if each output is the right rounding of the changed value.
template <class Change>
bool fits_with(const Failure& failure, Change change) {
  const Encoding encoding = failure.problem.out_encoding();
  return failure.is_rounded_by(
      [&](double exact) { return rounded_code(std::isfinite(exact) ? change(exact) : exact, encoding); });
}

}  // namespace fpconform
