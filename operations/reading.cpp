#include "operations/reading.h"

#include <fmt/format.h>

#include "files/scale_shapes.h"
#include "framework/error.h"
#include "framework/verdict.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// Files have no dtype for UE4M3.
void relabel_as_unsigned(Tensor& scales) {
  if (&scales.format() != &kE4m3) return;
  Tensor relabelled({scales.spec().name, &kUe4m3, scales.spec().shape});
  std::ranges::copy(scales.bytes(), relabelled.bytes().begin());
  scales = std::move(relabelled);
}

bool gives_powers_of_two(const Problem& problem) {
  using enum ScaleRule;
  return contains(std::array{floor, ceil, rceil, even},
                  parse<ScaleRule>("scale_rule", problem.attribute("scale_rule")));
}

// Quantizers hand over E8M0 scales in a wider type too. One that shifts the byte into the exponent of an f32
// turns the least scale, 2^-127, into 0.
Output as_powers_of_two(Output scales, const std::string& rule) {
  Tensor& wide = scales.tensor;
  std::vector<int64_t> zeros;
  for (int64_t i = 0; i < wide.size(); ++i) {
    if (wide.code(i) != 0) continue;
    zeros.push_back(i);
    wide.set_code(i, nearest_code(1, wide.format()));
  }
  Output powers = narrowed(std::move(scales), kE8m0, fmt::format("the rule {} gives powers of two", rule));
  for (const int64_t i : zeros) powers.tensor.set_code(i, 0);
  return powers;
}

}  // namespace

void require_shape(const Tensor& tensor, const Shape& shape, std::string_view reason) {
  if (tensor.spec().shape == shape) return;
  throw UsageError(fmt::format("{} is {}, but {} needs {}", tensor.spec().name,
                               bracketed(tensor.spec().shape), reason, bracketed(shape)));
}

Reading::Reading(DumpReader& source, const Signature& described)
    : reader(source),
      signature(described),
      problem{.op = std::string(described.name)},
      out(source.load("out", integers_in("out", source.has("zero")))) {}

const Format* Reading::integers_in(const std::string& role, bool context) const {
  if (!signature.tensor(role).takes_integers) return nullptr;
  const std::string& dtype = reader.dtype_of(role);
  // A sum is i32, and a quantizer's element a byte.
  if (role == "out" && signature.sums_along_k()) return dtype == "i32" ? &kI32 : nullptr;
  return dtype == "i8" || (dtype == "u8" && context) ? find_format(dtype) : nullptr;
}

void Reading::read_by_signature() {
  const Shape stored_out = out.tensor.spec().shape;
  // Blocks lie in matrices.
  if (!signature.names_of(Purpose::scale).empty()) {
    const Shape shape = as_batch(out.tensor.spec());
    out = reshaped(std::move(out), shape);
  }
  for (const TensorRole& role : signature.tensors) {
    if (role.purpose == Purpose::operand) add_operand(role, stored_out);
  }
  add_choices_and_scales();
}

void Reading::add_choices_and_scales() {
  for (const AttributeRole& attribute : signature.attributes) {
    if (attribute.kind == AttributeKind::choice && !attribute.question.empty()) add_choice(attribute);
  }
  for (const TensorRole& role : signature.tensors) {
    if (role.purpose == Purpose::factor) add_factor(role);
    if (role.scaled.empty()) continue;
    const TensorSpec& data = (role.scaled == "out" ? out.tensor : problem.input(role.scaled)).spec();
    if (role.purpose == Purpose::scale) {
      add_scales(role, data);
    } else {
      add_zero_points(std::string(role.name), data);
    }
  }
}

void Reading::add_operand(const TensorRole& role, const Shape& stored_out) {
  const auto turned = [&](Shape shape) {
    if (!signature.is_transposed(role.name)) return shape;
    if (shape.size() < 2) shape.insert(shape.begin(), 1);
    std::swap(shape.end()[-1], shape.end()[-2]);
    return shape;
  };
  const std::string name(role.name);
  Tensor tensor = reader.input(name, integers_in(name, reader.has("zero")));
  require_shape(tensor, turned(stored_out), "the shape of out");
  add(std::move(tensor), turned(out.tensor.spec().shape));
}

void Reading::add_choice(const AttributeRole& attribute) {
  const std::string key(attribute.name);
  if (reader.setting(key).empty()) reader.ask(attribute.question, key, attribute.values);
  problem.attributes[key] = attribute.values[parse_choice(key, reader.setting(key), attribute.values)];
}

bool Reading::is_chosen(const TensorRole& role) const {
  const auto& [key, value] = role.given_when;
  if (!role.may_be_chosen) return false;
  if (role.purpose == Purpose::zero_point)
    return problem.attribute("scale_rule") == name_of(ScaleRule::range);
  return key.empty() ? contains(split(reader.peek("outputs"), ','), role.name)
                     : problem.attribute(key) != value;
}

void Reading::add_factor(const TensorRole& role) {
  const std::string name(role.name);
  if (!is_chosen(role)) return add_scalar(name);
  Output factor = reader.load(name);
  if (factor.tensor.size() != 1 || &factor.tensor.format() != &kF32)
    throw UsageError(name + " must be one f32");
  add_output(reshaped(std::move(factor), {1}));
}

const Tensor& Reading::add(Tensor tensor, Shape shape) {
  if (tensor.spec().shape == shape) return problem.inputs.emplace_back(std::move(tensor));
  return problem.inputs.emplace_back(reshaped({std::move(tensor)}, std::move(shape)).tensor);
}

const Tensor& Reading::add_first(Tensor tensor, Shape shape) {
  add(std::move(tensor), std::move(shape));
  std::ranges::rotate(problem.inputs, problem.inputs.end() - 1);
  return problem.inputs.front();
}

void Reading::add_scalar(const std::string& role) {
  if (!reader.has(role)) return;
  Tensor scalar = reader.input(role);
  if (scalar.size() != 1) require_shape(scalar, {1}, "one number");
  add(std::move(scalar), {1});
}

void Reading::add_scales(const TensorRole& role, const TensorSpec& data, bool k_first) {
  const std::string name(role.name);
  const std::string block_key(role.block);
  // Bytes are E8M0, unless they could be NVFP4's.
  const Format* const bare = reader.dtype_of(name).ends_with("32") ? &kI32 : &kE8m0;
  Output stored = is_chosen(role) ? reader.load(name, bare) : Output{reader.input(name, bare)};
  if (scales_by_group != 0) {
    fix_block(block_key, {1, data.columns()});
    add(std::move(stored.tensor), {scales_by_group, data.rows(), 1});
    return;
  }
  Orientation orientation{k_first};
  // bitsandbytes and MatMulNBits keep their scales as one list.
  if (data.format->kind != FormatKind::floating && data.format->bits() == 4 &&
      stored.tensor.spec().shape.size() == 1 && stored.tensor.size() % data.rows() == 0) {
    const Shape shape{data.rows(), stored.tensor.size() / data.rows()};
    stored = reshaped(std::move(stored), shape);
    orientation = {.is_certain = true};
  }
  Output scales = read_scales(reader, std::move(stored), data, block_key, orientation, problem);
  if (reader.format_of(name) == nullptr && data.format == &kE2m1 && bare == &kE8m0 &&
      problem.block(block_key).columns == 16)
    reader.ask(name + " holds bare bytes for blocks of 16", name + "_format", {"ue4m3", "e8m0"});
  if (!is_chosen(role)) return problem.inputs.push_back(std::move(scales.tensor));
  relabel_as_unsigned(scales.tensor);
  if (const Format& format = scales.tensor.format();
      format.bits() > 8 && !format.is_integer() && gives_powers_of_two(problem)) {
    reader.assume(fmt::format("{} holds e8m0 values in {}", name, format.name));
    scales = as_powers_of_two(std::move(scales), problem.attribute("scale_rule"));
  }
  add_output(std::move(scales));
}

void Reading::add_zero_points(const std::string& name, const TensorSpec& data, bool k_first) {
  const TensorRole& role = signature.tensor(name);
  if (!reader.has(name) && !is_chosen(role)) return;
  if (!data.format->is_whole())
    throw UsageError(fmt::format("{} is for integers, and {} is {}", name, data.name, data.format->name));
  const std::string block_key(role.block);
  Output stored = is_chosen(role) ? reader.load(name, &kI32) : Output{reader.input(name, &kI32)};
  const bool has_block = problem.attributes.contains(block_key);
  const Shape grid = has_block ? problem.block(block_key).grid(data.shape) : Shape{};
  const TensorSpec stored_spec = stored.tensor.spec();
  // Pairs in a byte leave one over in each row of odd length.
  if (has_block && stored_spec.format->bits() == 4 && grid.back() % 2 == 1 &&
      stored_spec.size() / (grid.back() + 1) == TensorSpec{.shape = grid}.size() / grid.back()) {
    stored = {Tensor({name, stored_spec.format, grid})};
    const Tensor padded = reader.input(name, &kI32);
    for (int64_t i = 0; i < stored.tensor.size(); ++i)
      stored.tensor.set_code(i, padded.code(i + (i / grid.back())));
  }
  const bool is_list =
      stored.tensor.size() == 1 ||
      (stored_spec.shape.size() == 1 && stored.tensor.size() == TensorSpec{.shape = grid}.size());
  Orientation orientation{k_first};
  // Where only a setting can tell the orientation, that of the scales serves their zero points too.
  if (const std::string scales = "scale" + block_key.substr(std::string_view("block").size());
      reader.has(scales) && reader.shape_of(scales) == stored.tensor.spec().shape)
    orientation = named_orientation(reader, scales).value_or(orientation);
  Output zeros = has_block && is_list
                     ? reshaped(std::move(stored), grid)
                     : read_scales(reader, std::move(stored), data, block_key, orientation, problem);
  if (is_chosen(role)) return add_output(std::move(zeros));
  problem.inputs.push_back(std::move(zeros.tensor));
}

void Reading::fix_block(const std::string& key, const Block& block) {
  if (const std::optional<Block> named = named_block(reader, key); named && named->text() != block.text())
    throw UsageError(
        fmt::format("{} is {}, but the scales are for blocks of {}", key, named->text(), block.text()));
  problem.attributes[key] = block.text();
}

const Tensor& Reading::add_indices(const std::string& role, Shape shape, int64_t least, int64_t most) {
  Tensor indices = reader.whole_numbers(role);
  if (indices.size() != TensorSpec{.shape = shape}.size()) require_shape(indices, shape, "this problem");
  for (int64_t i = 0; i < indices.size(); ++i) {
    const int64_t value = integer_value(kI32, indices.code(i));
    if (value < least || value > most)
      throw UsageError(fmt::format("{} is {}, and must be from {} to {}", element_of(indices, i).name, value,
                                   least, most));
  }
  return add(std::move(indices), std::move(shape));
}

void Reading::add_output(Output output) {
  problem.outputs.push_back(output.tensor.spec());
  chosen.push_back(std::move(output));
}

}  // namespace fpconform
