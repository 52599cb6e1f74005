#include "framework/signature.h"

#include <stdexcept>

#include "framework/lists.h"

namespace fpconform {
namespace {

std::string role_text(const TensorRole& role) {
  const std::vector<std::string> axes = texts_of(
      role.axes, [](const Axis& axis) { return std::string(axis.name) + (axis.is_optional ? "?" : ""); });
  const std::string name = std::string(role.name) + (role.presence == Presence::required ? "" : "?");
  // The shape of scales follows from their block.
  return axes.empty() || !role.block.empty() ? name : name + " [" + join(axes, ",") + "]";
}

}  // namespace

std::optional<size_t> TensorRole::dimension_of(AxisKind kind, size_t rank) const {
  const auto from_end = static_cast<size_t>(axes.end() - std::ranges::find(axes, kind, &Axis::kind));
  return from_end == 0 || from_end > rank ? std::nullopt : std::optional(rank - from_end);
}

const TensorRole* Signature::find_tensor(std::string_view tensor) const {
  const auto found = std::ranges::find(tensors, tensor, &TensorRole::name);
  return found == tensors.end() ? nullptr : &*found;
}

const TensorRole& Signature::tensor(std::string_view tensor) const {
  const TensorRole* const role = find_tensor(tensor);
  if (role == nullptr) throw std::logic_error(std::string(name) + " has no tensor " + std::string(tensor));
  return *role;
}

const AttributeRole* Signature::find_attribute(std::string_view key) const {
  const auto found = std::ranges::find(attributes, key, &AttributeRole::name);
  return found == attributes.end() ? nullptr : &*found;
}

std::vector<std::string> Signature::names_of(Purpose purpose) const {
  std::vector<std::string> names;
  for (const TensorRole& role : tensors) {
    if (role.purpose == purpose) names.emplace_back(role.name);
  }
  return names;
}

std::vector<const Tensor*> Signature::operands_of(const Problem& problem) const {
  std::vector<const Tensor*> operands;
  for (const std::string& each : names_of(Purpose::operand)) {
    if (const Tensor* const operand = problem.find_input(each)) operands.push_back(operand);
  }
  return operands;
}

bool Signature::sums_along_k() const {
  return !tensor("out").has_axis(AxisKind::k) && tensors.front().has_axis(AxisKind::k);
}

bool Signature::is_contiguous(AxisKind kind) const {
  return std::ranges::any_of(tensors, [&](const TensorRole& role) {
    return (role.purpose == Purpose::operand || role.purpose == Purpose::result) &&
           role.axes.back().kind == kind;
  });
}

bool Signature::is_transposed(std::string_view tensor) const {
  const std::vector<Axis>& axes = this->tensor(tensor).axes;
  const std::vector<Axis>& result = this->tensor("out").axes;
  return axes.size() >= 2 && axes.end()[-1].name == result.end()[-2].name &&
         axes.end()[-2].name == result.end()[-1].name;
}

std::string Signature::text() const {
  std::vector<std::string> inputs;
  std::vector<std::string> results;
  for (const TensorRole& role : tensors) {
    (role.purpose == Purpose::result ? results : inputs).push_back(role_text(role));
  }
  const std::vector<std::string> keys = texts_of(attributes, &AttributeRole::name);
  return join(inputs, ", ") + " -> " + join(results, ", ") + "; " + join(keys, ", ");
}

}  // namespace fpconform
