#include "files/dump.h"

#include <fmt/format.h>

#include <numeric>

#include "framework/error.h"
#include "framework/platform/memory.h"

namespace fpconform {

std::string Dump::value(const std::string& key) const {
  const auto found = metadata.find(key);
  return found == metadata.end() ? "" : found->second;
}

std::string key_of(std::string_view name) {
  std::string key = normalized(name);
  std::ranges::replace(key, '-', '_');
  return key;
}

std::string bracketed(const Shape& shape) {
  std::string text = shape_text(shape);
  std::ranges::replace(text, 'x', ',');
  return "[" + text + "]";
}

int64_t checked_size(const std::string& name, const Shape& shape) {
  int64_t size = 1;
  for (const int64_t extent : shape) {
    if (extent < 1)
      throw UsageError(fmt::format("{} is {}, which holds nothing to judge", name, bracketed(shape)));
    if (extent > kMostElements / size)
      throw UsageError(fmt::format("{} is {}, and the limit is 2^28 elements: judge a slice of it", name,
                                   bracketed(shape)));
    size *= extent;
  }
  return size;
}

RawTensor raw_tensor(const Tensor& tensor) {
  return {std::string(tensor.format().name), tensor.spec().shape,
          [&tensor] { return RawData{{tensor.bytes().begin(), tensor.bytes().end()}, {}}; }};
}

RawTensor raw_view(const std::string& dtype, const Shape& shape, const Shape& strides, const void* data) {
  const auto load = [=] {
    const int64_t width = element_bytes(dtype);
    const int64_t size = checked_size("a tensor", shape);
    const TensorSpec spec{.shape = shape.empty() ? Shape{1} : shape};
    RawData dense{platform::zeros(static_cast<size_t>(size * width)), {}};
    for (int64_t first = 0; first < size; first += spec.rows() * spec.columns()) {
      const Shape position = coordinates(shape, first);
      const std::byte* const matrix =
          static_cast<const std::byte*>(data) +
          (std::inner_product(position.begin(), position.end(), strides.begin(), int64_t{0}) * width);
      copy_strided({matrix, spec.rows(), spec.columns(), shape.size() < 2 ? 0 : strides.end()[-2],
                    shape.empty() ? 1 : strides.back()},
                   width, &dense.bytes[first * width]);
    }
    return dense;
  };
  return {dtype, shape, load};
}

Dump dump_of(const Problem& problem) {
  Dump dump{.metadata = {{"fpconform_format", "1"}, {"op", problem.op}}};
  dump.metadata.insert(problem.attributes.begin(), problem.attributes.end());
  const auto describe = [&](const TensorSpec& spec) {
    dump.metadata[spec.name + "_format"] = spec.format->name;
    dump.metadata[spec.name + "_shape"] = shape_text(spec.shape);
  };
  for (const Tensor& input : problem.inputs) {
    describe(input.spec());
    dump.tensors[input.spec().name] = raw_tensor(input);
  }
  std::vector<std::string> outputs;
  for (const TensorSpec& spec : problem.outputs) {
    describe(spec);
    outputs.push_back(spec.name);
  }
  dump.metadata["outputs"] = join(outputs, ",");
  return dump;
}

}  // namespace fpconform
