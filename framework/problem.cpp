#include "framework/problem.h"

#include <fmt/format.h>

#include <limits>
#include <utility>

#include "framework/error.h"

namespace fpconform {
namespace {

[[noreturn]] void throw_missing(std::string_view kind, std::string_view name) {
  throw UsageError(fmt::format("the problem has no {} '{}'", kind, name));
}

}  // namespace

Shape Block::grid(const Shape& data) const {
  Shape shape = data;
  shape.back() = ceil_div(shape.back(), columns);
  if (shape.size() > 1) shape[shape.size() - 2] = ceil_div(shape[shape.size() - 2], rows);
  return shape;
}

Tensor& Problem::add_input(std::string name, const Format& format, Shape shape) {
  return inputs.emplace_back(TensorSpec{std::move(name), &format, std::move(shape)});
}

void Problem::add_output(std::string name, const Format& format, Shape shape) {
  outputs.push_back({std::move(name), &format, std::move(shape)});
}

void Problem::add_out(const Encoding& encoding, Shape shape) {
  add_output("out", *encoding.format, std::move(shape));
  attributes["rounding"] = name_of(encoding.rounding);
  attributes["overflow"] = name_of(encoding.overflow);
}

void Problem::pad_all(Padding padding) {
  // Each tensor gets strides of its own, so that one used in place of another shows.
  const auto next = [&padding] {
    padding.row += 16;
    return padding;
  };
  for (Tensor& tensor : inputs) tensor.set_padding(next());
  for (TensorSpec& spec : outputs) spec.padding = next();
}

void Problem::align_padding(int64_t multiple) {
  const auto aligned = [&](Padding padding) {
    return Padding{round_up(padding.row, multiple), round_up(padding.matrix, multiple)};
  };
  for (Tensor& tensor : inputs) tensor.set_padding(aligned(tensor.spec().padding));
  for (TensorSpec& spec : outputs) spec.padding = aligned(spec.padding);
}

const Tensor* Problem::find_input(std::string_view name) const {
  const auto found = std::ranges::find_if(inputs, [&](const Tensor& t) { return t.spec().name == name; });
  return found == inputs.end() ? nullptr : &*found;
}

const Tensor& Problem::input(std::string_view name) const {
  const Tensor* tensor = find_input(name);
  if (tensor == nullptr) throw_missing("input", name);
  return *tensor;
}

Tensor& Problem::input(std::string_view name) {
  return const_cast<Tensor&>(std::as_const(*this).input(name));
}

void Problem::remove_input(std::string_view name) {
  std::erase_if(inputs, [&](const Tensor& each) { return each.spec().name == name; });
}

double Problem::scalar(std::string_view name, double if_absent) const {
  const Tensor* const tensor = find_input(name);
  return tensor == nullptr ? if_absent : tensor->value(0);
}

const TensorSpec* Problem::find_output(std::string_view name) const {
  const auto found = std::ranges::find(outputs, name, &TensorSpec::name);
  return found == outputs.end() ? nullptr : &*found;
}

const std::string& Problem::attribute(std::string_view key) const {
  const auto found = attributes.find(key);
  if (found == attributes.end()) throw_missing("attribute", key);
  return found->second;
}

Block Problem::block(std::string_view key) const {
  const std::vector<std::string> extents = split(attribute(key), 'x');
  if (extents.size() != 2) throw UsageError(fmt::format("{} is '{}': write it as RxC", key, attribute(key)));
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  return {parse_integer(key, extents[0], 1, kMost), parse_integer(key, extents[1], 1, kMost)};
}

Encoding Problem::out_encoding() const {
  const TensorSpec* const out = find_output("out");
  if (out == nullptr) throw_missing("output", "out");
  return {out->format,
          is_stochastic() ? Rounding::nearest_even : parse<Rounding>("rounding", attribute("rounding")),
          parse<Overflow>("overflow", attribute("overflow"))};
}

const Output* find_output(const Outputs& outputs, std::string_view name) {
  const auto found =
      std::ranges::find_if(outputs, [&](const Output& o) { return o.tensor.spec().name == name; });
  return found == outputs.end() ? nullptr : &*found;
}

const Output& output(const Outputs& outputs, std::string_view name) {
  const Output* found = find_output(outputs, name);
  if (found == nullptr) throw_missing("output", name);
  return *found;
}

Output& output(Outputs& outputs, std::string_view name) {
  return outputs[static_cast<size_t>(&output(std::as_const(outputs), name) - outputs.data())];
}

}  // namespace fpconform
