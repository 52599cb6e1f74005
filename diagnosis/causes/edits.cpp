#include "diagnosis/causes/edits.h"

#include <fmt/format.h>

#include "diagnosis/measure/slips.h"

namespace fpconform {
namespace {

// Returns the tensors on which the edit fits. All are blamed together only if none does alone.
std::optional<std::string> fitting(const Failure& failure, Names names, const Edit& edit) {
  std::erase_if(names, [&](const std::string& name) { return failure.problem.find_input(name) == nullptr; });
  Names alone = names;
  std::erase_if(alone, [&](const std::string& name) { return !fits_edit(failure, {name}, edit); });
  if (!alone.empty()) return join(alone, " or ");
  if (names.size() > 1 && fits_edit(failure, names, edit)) return join(names, " and ");
  return std::nullopt;
}

}  // namespace

bool fits_edit(const Failure& failure, const Names& names, const Edit& edit) {
  int64_t edited = 0;
  for (const Tensor& input : failure.problem.inputs)
    edited += contains(names, input.spec().name) ? input.size() : 0;
  if (edited == 0 || failure.fits_any_nan() ||
      !failure.budget.spend(kWorkOfEditedElement * static_cast<double>(edited)))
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

Match on_plain_problem(const Failure& failure, MistakeTest* test) {
  if (find_operation(failure.problem.op).subproblems == nullptr) return test(failure);
  const std::optional<Slice> worst = worst_subproblem(failure);
  if (!worst || !failure.budget.spend(0)) return std::nullopt;
  const Match text = test(Failure(*worst, failure.declaration, failure.budget));
  return text ? Match(said_within(worst->place(), *text)) : std::nullopt;
}

std::vector<int64_t> early_ends(int64_t extent) {
  std::vector<int64_t> ends{extent - 1};
  for (int64_t tile = 2; tile <= std::max(extent, kLargestTile); tile *= 2) {
    if (const int64_t end = extent / tile * tile; end < ends.back()) ends.push_back(end);
  }
  return ends;
}

Tensor relabelled(const Tensor& tensor, const Format& format) {
  Tensor other({tensor.spec().name, &format, tensor.spec().shape});
  std::ranges::copy(tensor.bytes(), other.bytes().begin());
  return other;
}

Edit moving(size_t from_end, const std::function<int64_t(int64_t)>& source) {
  return [=](Tensor& tensor) {
    const Tensor old = tensor;
    const Shape& shape = old.spec().shape;
    if (shape.size() <= from_end) return;
    int64_t stride = 1;
    for (size_t axis = 0; axis < from_end; ++axis) stride *= shape[shape.size() - 1 - axis];
    const int64_t extent = shape[shape.size() - 1 - from_end];
    std::vector<int64_t> offsets;
    for (int64_t here = 0; here < extent; ++here) {
      const int64_t there = source(here);
      offsets.push_back(there >= 0 && there < extent ? (there - here) * stride : 0);
    }
    for (int64_t i = 0; i < old.size();) {
      for (const int64_t offset : offsets) {
        for (const int64_t end = i + stride; i < end; ++i) tensor.set_code(i, old.code(i + offset));
      }
    }
  };
}

Match first_fitting(const Failure& failure, const Names& names, const Variants& edits) {
  for (const auto& [text, edit] : edits) {
    if (const std::optional<std::string> name = fitting(failure, names, edit))
      return fmt::format(fmt::runtime(text), *name);
  }
  return std::nullopt;
}

Match slipped(const Failure& failure, const Names& names, size_t from_end, std::string_view axis) {
  int64_t extent = 1;
  for (const Tensor& input : failure.problem.inputs) {
    const Shape& shape = input.spec().shape;
    if (contains(names, input.spec().name) && from_end < shape.size())
      extent = std::max(extent, shape[shape.size() - 1 - from_end]);
  }
  Variants edits;
  for (const Slip& slip : slips_within(extent))
    edits.emplace_back(fmt::format("{} i of {{}} is read from {} {}", axis, axis, slip.text),
                       moving(from_end, slip.source));
  return first_fitting(failure, names, edits);
}

}  // namespace fpconform
