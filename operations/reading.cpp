#include "operations/reading.h"

#include <fmt/format.h>

#include "files/scale_shapes.h"
#include "framework/error.h"

namespace fpconform {
namespace {

// At most three axes: any before the last two become one batch.
Shape as_batch(const TensorSpec& spec) {
  return spec.shape.size() > 2 ? Shape{spec.matrices(), spec.rows(), spec.columns()}
                               : Shape{spec.rows(), spec.columns()};
}

// Files have no dtype for UE4M3.
void relabel_as_unsigned(Tensor& scales) {
  if (&scales.format() != &kE4m3) return;
  Tensor relabelled({scales.spec().name, &kUe4m3, scales.spec().shape});
  std::ranges::copy(scales.bytes(), relabelled.bytes().begin());
  scales = std::move(relabelled);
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
      out(source.load("out")) {}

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
  for (const AttributeRole& attribute : signature.attributes) {
    if (attribute.kind == AttributeKind::choice && !attribute.question.empty()) add_choice(attribute);
  }
  for (const TensorRole& role : signature.tensors) {
    if (role.purpose == Purpose::factor) add_factor(role);
    if (role.purpose == Purpose::scale)
      add_scales(role, (role.scaled == "out" ? out.tensor : problem.input(role.scaled)).spec());
  }
}

void Reading::add_operand(const TensorRole& role, const Shape& stored_out) {
  const auto turned = [&](Shape shape) {
    if (!signature.is_transposed(role.name)) return shape;
    if (shape.size() < 2) shape.insert(shape.begin(), 1);
    std::swap(shape.end()[-1], shape.end()[-2]);
    return shape;
  };
  Tensor tensor = reader.input(std::string(role.name));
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
  return key.empty() ? contains(split(reader.setting("outputs"), ','), role.name)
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

void Reading::add_scalar(const std::string& role) {
  if (!reader.has(role)) return;
  Tensor scalar = reader.input(role);
  if (scalar.size() != 1) require_shape(scalar, {1}, "one number");
  add(std::move(scalar), {1});
}

void Reading::add_scales(const TensorRole& role, const TensorSpec& data, bool transposed) {
  const std::string name(role.name);
  const std::string block_key(role.block);
  // Bytes are E8M0, unless they could be NVFP4's.
  Output stored = is_chosen(role) ? reader.load(name, &kE8m0) : Output{reader.input(name, &kE8m0)};
  // bitsandbytes keeps its scales as one list.
  if (data.format->is_codebook() && stored.tensor.spec().shape.size() == 1 &&
      stored.tensor.size() % data.rows() == 0) {
    const Shape shape{data.rows(), stored.tensor.size() / data.rows()};
    stored = reshaped(std::move(stored), shape);
  }
  Output scales = read_scales(reader, std::move(stored), data, block_key, transposed, problem);
  if (reader.format_of(name) == nullptr && data.format == &kE2m1 && problem.block(block_key).columns == 16)
    reader.ask(name + " holds bare bytes for blocks of 16", name + "_format", {"ue4m3", "e8m0"});
  if (!is_chosen(role)) return problem.inputs.push_back(std::move(scales.tensor));
  relabel_as_unsigned(scales.tensor);
  add_output(std::move(scales));
}

void Reading::add_output(Output output) {
  problem.outputs.push_back(output.tensor.spec());
  chosen.push_back(std::move(output));
}

}  // namespace fpconform
