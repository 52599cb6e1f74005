#include "operations/first_release.h"

#include "operations/operation.h"

namespace fpconform {
namespace {

// These lists record a release, so nothing is ever added to them.
constexpr std::string_view kWordsOfAll =
    "out rounding overflow dense f32 f16 bf16 e4m3 e5m2 e4m3fnuz e5m2fnuz e2m3 e3m2 e2m1 e8m0 ue4m3 nf4 "
    "bnbfp4 u32";
constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kWordsOfOperations{{
    {"convert", "x seed random random_bits"},
    {"quantize", "x scale tensor_scale block scale_rule"},
    {"dequantize", "x scale tensor_scale block"},
    {"matmul", "a b scale_a scale_b alpha c bias scale_out block_a block_b"},
    {"attention", "q k v scale_q scale_k scale_v alpha mask causal"},
    {"add sub mul div min max", "a b"},
    {"fma", "a b c"},
    {"sqrt neg abs relu exp tanh silu gelu-erf gelu-tanh", "x"},
}};

bool lists(std::string_view words, std::string_view word) {
  return (" " + std::string(words) + " ").find(" " + std::string(word) + " ") != std::string::npos;
}

bool is_released(std::string_view operation) {
  return std::ranges::any_of(kWordsOfOperations,
                             [&](const auto& row) { return lists(row.first, operation); });
}

// Whoever understands a later operation knows the tensors that it requires, and the words that it borrows.
bool comes_with(const Signature& signature, std::string_view word) {
  const bool is_later = !is_released(signature.name);
  const TensorRole* const role = signature.find_tensor(word);
  const bool is_basic =
      role != nullptr && (role->presence == Presence::required || role->presence == Presence::usual);
  if (lists(kWordsOfAll, word) || (is_later && is_basic)) return true;
  return std::ranges::any_of(kWordsOfOperations, [&](const auto& row) {
    return (is_later || lists(row.first, signature.name)) && lists(row.second, word);
  });
}

}  // namespace

bool knows_operation(const Limits& limits, std::string_view operation) {
  return is_released(operation) || limits.understands(operation);
}

std::optional<std::string> first_unknown_word(const Limits& limits, const Problem& problem) {
  if (!knows_operation(limits, problem.op)) return problem.op;
  const Operation& operation = find_operation(problem.op);
  const Signature& signature = operation.signature;
  std::vector<std::string_view> words;
  const auto add = [&](const TensorSpec& spec) {
    words.emplace_back(spec.name);
    // Other tensors bring their integers with them, and a layout is the backend's own wish.
    const TensorRole* const role = signature.find_tensor(spec.name);
    if (role == nullptr || !spec.format->is_integer() || role->purpose == Purpose::operand ||
        role->purpose == Purpose::result)
      words.push_back(spec.format->name);
  };
  for (const Tensor& input : problem.inputs) add(input.spec());
  std::ranges::for_each(problem.outputs, add);
  for (const auto& [key, value] : problem.attributes) words.push_back(key);
  for (const std::string_view word : words) {
    if (!comes_with(signature, word) && !limits.understands(word)) return std::string(word);
  }
  if (std::string form = operation.newer_form == nullptr ? "" : operation.newer_form(problem);
      !form.empty() && !limits.understands(form))
    return form;
  return std::nullopt;
}

}  // namespace fpconform
