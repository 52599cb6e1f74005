#include "fpconform/input_steps.h"

#include <cstring>

#include "engine/varied/generic_inputs.h"
#include "files/dump.h"
#include "framework/error.h"
#include "framework/lists.h"
#include "library/error_text.h"

using namespace fpconform;

namespace {

// A reference takes 128 bytes for the replays of each output, and longer than anyone would wait.
constexpr int64_t kMostGeneratedElements = int64_t{1} << 26;

varied::GenericInputs& inputs_behind(fpconform_inputs* handle) {
  return *reinterpret_cast<varied::GenericInputs*>(handle);
}

std::string text_at(const char* text) {
  if (text == nullptr) throw UsageError("a name is null");
  return text;
}

varied::GenericTensor described_tensor(const fpconform_input_description& given) {
  const std::string name = text_at(given.name);
  if (given.rank < 0 || given.rank > FPCONFORM_MAX_RANK)
    throw UsageError(name + " has a rank outside 0 to 6");
  const Shape shape = given.rank == 0 ? Shape{1} : Shape(given.shape, given.shape + given.rank);
  const int64_t size = checked_size(name, shape);
  if (size > kMostGeneratedElements) throw UsageError(name + " has more than 2^26 elements");
  const auto has = [&](fpconform_input_flags flag) {
    return (given.flags & static_cast<uint32_t>(flag)) != 0;
  };
  varied::GenericTensor tensor{.spec = {name, &parse_format(dtype_named(text_at(given.format))), shape},
                               .is_output = given.value == nullptr,
                               .is_fixed = has(FPCONFORM_INPUT_FIXED),
                               .may_be_strided = has(FPCONFORM_INPUT_STRIDED),
                               .may_be_unaligned = has(FPCONFORM_INPUT_UNALIGNED),
                               .shared_input = given.shared_input == nullptr ? "" : given.shared_input,
                               .always_shares = has(FPCONFORM_INPUT_ALWAYS_SHARED)};
  for (int64_t i = 0; i < size && given.value != nullptr; ++i)
    tensor.values.push_back(given.value(given.context, i));
  return tensor;
}

}  // namespace

const char* fpconform_inputs_axis(fpconform_inputs* inputs, const char* name, int64_t example,
                                  int64_t multiple, int64_t* size) {
  return error_of([&] { *size = inputs_behind(inputs).axis({text_at(name), example, multiple}); });
}

const char* fpconform_inputs_option(fpconform_inputs* inputs, const char* name, const char* const* values,
                                    int32_t count, int32_t* chosen) {
  return error_of([&] {
    const varied::Option option{text_at(name),
                                texts_of(std::span(values, static_cast<size_t>(count)), text_at)};
    *chosen = static_cast<int32_t>(inputs_behind(inputs).option(option));
  });
}

const char* fpconform_inputs_add(fpconform_inputs* inputs, const fpconform_input_description* tensor) {
  return error_of([&] { inputs_behind(inputs).add(described_tensor(*tensor)); });
}

double fpconform_inputs_draw(fpconform_inputs* inputs, fpconform_distribution distribution) {
  Random& random = inputs_behind(inputs).random();
  return distribution == FPCONFORM_DRAW_NORMAL ? random.normal() : random.uniform();
}

const char* fpconform_inputs_attribute(fpconform_inputs* inputs, const char* name, const char** value) {
  return error_of([&] {
    const Properties& all = inputs_behind(inputs).attributes();
    const auto found = std::ranges::find(all, text_at(name), &Properties::value_type::first);
    if (found == all.end()) throw UsageError("the inputs have no axis or option named " + text_at(name));
    *value = found->second.c_str();
  });
}

const char* fpconform_inputs_find(fpconform_inputs* inputs, const char* name, fpconform_input** input,
                                  const int64_t** shape, int32_t* rank) {
  return error_of([&] {
    varied::GenericTensor& tensor = inputs_behind(inputs).input(text_at(name));
    *input = reinterpret_cast<fpconform_input*>(&tensor);
    *shape = tensor.spec.shape.data();
    *rank = static_cast<int32_t>(tensor.spec.shape.size());
  });
}

const char* fpconform_input_read(fpconform_input* input, int64_t index, fpconform_real* result) {
  return error_of([&] {
    const ReplayedNumber number = reinterpret_cast<varied::GenericTensor*>(input)->read(index);
    std::memcpy(result, &number, sizeof number);
  });
}
