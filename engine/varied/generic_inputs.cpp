#include "engine/varied/generic_inputs.h"

#include <fmt/format.h>

#include <cmath>

#include "framework/error.h"
#include "framework/lists.h"
#include "references/numerics/rounding.h"

namespace fpconform::varied {
namespace {

Code code_for(double value, const Format& format) {
  return std::isfinite(value) ? nearest_code(value, format) : rounded_code(value, {&format});
}

void round_to_format(GenericTensor& tensor) {
  for (double& value : tensor.values)
    value = decode(*tensor.spec.format, code_for(value, *tensor.spec.format));
}

}  // namespace

ReplayedNumber GenericTensor::read(int64_t index) {
  if (index < 0 || index >= std::ssize(values))
    throw UsageError(
        fmt::format("the reference reads element {} of {}, which has {}", index, spec.name, values.size()));
  was_read[index] = true;
  ReplayedNumber number = ReplayedNumber::plain(values[index], spec.format->is_whole());
  number.step = step;
  return number;
}

Tensor GenericTensor::codes() const {
  Tensor tensor(spec);
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set_code(i, code_for(values[i], *spec.format));
  return tensor;
}

GenericInputs::GenericInputs(std::optional<Setup> setup, uint64_t seed, int turn)
    : setup_(std::move(setup)), random_(seed, setup_ ? setup_->text() : "", turn) {}

int64_t GenericInputs::axis(const Axis& example) {
  parameters_.example.axes.push_back(example);
  parameters_.check();
  int64_t size = example.size;
  for (const Axis& each : setup_ ? setup_->axes : std::vector<Axis>{}) {
    if (each.name == example.name) size = round_up(each.size, example.multiple);
  }
  attributes_.emplace_back(example.name, std::to_string(size));
  return size;
}

size_t GenericInputs::option(const Option& offered) {
  if (offered.values.empty()) throw UsageError("the option " + offered.name + " has no values");
  parameters_.options.push_back(offered);
  parameters_.check();
  size_t chosen = 0;
  for (const auto& [name, value] : setup_ ? setup_->options : Properties{}) {
    if (name == offered.name) chosen = parse_choice(name, value, texts_of(offered.values, normalized));
  }
  attributes_.emplace_back(offered.name, offered.values[chosen]);
  return chosen;
}

void GenericInputs::add(GenericTensor tensor) {
  const TensorSpec& spec = tensor.spec;
  if (spec.name == kAll || spec.name.empty() || spec.name.find_first_of("/,:*; ") != std::string::npos)
    throw UsageError(fmt::format("a case's id cannot name the tensor '{}': rename it", spec.name));
  if (std::ranges::any_of(tensors_, [&](const GenericTensor& each) { return each.spec.name == spec.name; }))
    throw UsageError("two tensors are named " + spec.name);
  if (spec.format->is_codebook())
    throw UsageError(spec.name + " is a codebook, to which nothing is rounded: give its codes as u4");
  if (!tensor.shared_input.empty()) {
    const TensorSpec& shared = input(tensor.shared_input).spec;
    if (!tensor.is_output || shared.format != spec.format || shared.shape != spec.shape)
      throw UsageError(
          fmt::format("{} must be an output with the format and the shape of {}", spec.name, shared.name));
  }
  round_to_format(tensor);
  tensor.step = NumberTrace::step_of_input(spec.name);
  tensor.was_read.resize(tensor.values.size());
  tensors_.push_back(std::move(tensor));
}

GenericTensor& GenericInputs::input(std::string_view name) {
  for (GenericTensor& each : tensors_) {
    if (each.spec.name == name && !each.is_output) return each;
  }
  throw UsageError(fmt::format("no input named {} has been drawn", name));
}

NumberTrace GenericInputs::new_trace() const {
  NumberTrace trace;
  for (const GenericTensor& each : tensors_) trace.add_input(each.spec.name);
  return trace;
}

void GenericInputs::edit(const Case& test, const Example& example, uint64_t seed, int turn) {
  for (const Edit& edit : test.edits) {
    for (const std::string& name : example.targets_of(edit)) {
      GenericTensor& tensor = input(name);
      const std::vector<double> partner = input(example.partner_of(name)).values;
      const int64_t columns = tensor.spec.shape.size() > 1 ? tensor.spec.columns() : 1;
      example.edit(edit, name, {tensor.values, columns}, partner, seed, turn);
      round_to_format(tensor);
    }
  }
}

bool GenericInputs::poison(const Edit& edit, const Example& example) {
  bool has_changed = false;
  for (GenericTensor& tensor : tensors_) {
    if (!edit.applies_to(tensor.spec.name) || !example.may_poison(tensor.spec.name) ||
        !tensor.spec.format->has_nan())
      continue;
    for (size_t i = 0; i < tensor.values.size(); ++i) {
      if (!tensor.was_read[i]) tensor.values[i] = kNan;
      has_changed = has_changed || !tensor.was_read[i];
    }
  }
  return has_changed;
}

}  // namespace fpconform::varied
