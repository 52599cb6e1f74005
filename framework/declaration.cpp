#include "framework/declaration.h"

#include <fmt/format.h>

#include <cstdlib>
#include <type_traits>

#include "framework/accumulator.h"
#include "framework/device_units.h"
#include "framework/error.h"
#include "framework/keys/attention.h"
#include "framework/keys/conversion.h"
#include "framework/keys/elementwise.h"
#include "framework/keys/matmul.h"
#include "framework/keys/quantizer.h"
#include "framework/presets.h"

namespace fpconform {
namespace {

struct Range {
  int64_t least;
  int64_t most;
};

// The one list of keys, for reading and for writing. A new key goes last, where entries() leaves out its
// default.
template <class SomeDeclaration, class Visit>
void for_each_key(SomeDeclaration& declaration, Visit visit) {
  auto& accumulator = *declaration.accumulator;
  visit("accumulator.name", accumulator);
  visit("accumulator.terms", accumulator.terms, Range{1, kMostTermsOfStep});
  visit("accumulator.alignment_bits", accumulator.alignment_bits, Range{0, kMostAlignmentBits});
  visit("accumulator.result_bits", accumulator.result_bits, Range{kLeastAccumulatorBits, 23});
  visit("accumulator.format", accumulator.format);
  visit("accumulator.rounding", accumulator.rounding);
  visit("accumulator.promote_every", accumulator.promote_every, Range{0, 1 << 30});
  visit("accumulator.scale_blocks", accumulator.scale_blocks);
  visit("accumulator.weights", accumulator.weights);
  visit("sums", declaration.sums);
  visit("intermediate", declaration.elementwise->intermediate);
  visit("intermediate_range", declaration.elementwise->intermediate_range);
  visit("function_ulps", declaration.elementwise->function_ulps, Range{1, 1 << 20});
  visit("scale_floor", declaration.quantizer->scale_floor);
  visit("probabilities", declaration.attention->probabilities);
  visit("probability_scale", declaration.attention->probability_scale, Range{1, 57344});
  visit("stochastic_bits", declaration.conversion->stochastic_bits, Range{1, 32});
  visit("saturated_infinity", declaration.conversion->saturated_infinity);
  visit("unrepresentable_nan", declaration.conversion->unrepresentable_nan);
  visit("negative_to_unsigned", declaration.conversion->negative_to_unsigned);
  visit("e8m0_underflow", declaration.conversion->e8m0_underflow);
  visit("e8m0_ties", declaration.conversion->e8m0_ties);
  visit("min_max_nan", declaration.elementwise->min_max_nan);
  visit("min_max_zero", declaration.elementwise->min_max_zero);
  visit("activation_limit", declaration.elementwise->activation_limit);
  visit("nonfinite_block", declaration.quantizer->nonfinite_block);
  visit("zero_block", declaration.quantizer->zero_block);
  visit("stochastic_fraction", declaration.conversion->stochastic_fraction);
  visit("masked_row", declaration.attention->masked_row);
  visit("abs_zero", declaration.elementwise->abs_zero);
  visit("relu_limit", declaration.elementwise->relu_limit);
  visit("scale_order", declaration.matmul->scale_order);
  visit("operands", declaration.matmul->operands);
  visit("split_sums", declaration.matmul->split_sums);
  visit("splits", declaration.matmul->splits, Range{1, 1024});
  visit("bias", declaration.matmul->bias);
  visit("amax_floor", declaration.quantizer->amax_floor);
  visit("e4m3fnuz_max", declaration.quantizer->e4m3fnuz_max, Range{224, 240});
  visit("rceil", declaration.quantizer->rceil);
  visit("tanh_ulps", declaration.elementwise->tanh_ulps, Range{0, 1 << 20});
  visit("division_ulps", declaration.elementwise->division_ulps, Range{0, 1 << 20});
  visit("must_catch", declaration.must_catch);
  visit("integer_rounding", declaration.quantizer->integer_rounding);
  visit("integer_range", declaration.quantizer->integer_range);
  visit("fused_roundings", declaration.quantizer->fused_roundings);
  visit("residual_sum", declaration.quantizer->residual_sum);
  visit("lse", declaration.attention->lse);
  visit("logits", declaration.attention->logits);
  visit("products", declaration.matmul->products);
  visit("scale_precision", declaration.quantizer->scale_precision);
  visit("accumulator.shifted_out", accumulator.shifted_out);
  visit("accumulator.addend", accumulator.addend);
  visit("accumulator.c", accumulator.c);
  visit("accumulator.subnormals", accumulator.subnormals);
  visit("accumulator.overflow", accumulator.overflow);
  visit("accumulator.zero", accumulator.zero);
  visit("accumulator.scales", accumulator.scales);
  visit("accumulator.flags", accumulator.flags);
  visit("tininess", declaration.conversion->tininess);
  visit("activations", declaration.matmul->activations);
}

void read(std::string_view /*key*/, std::string_view text, Activations& field) {
  field = Activations::from_text(text);
}

void read(std::string_view /*key*/, std::string_view text, Accumulator& field) {
  const std::optional<Accumulator> of_device = device_unit(text, OperandKind::fp8);
  field = of_device ? *of_device : parse_accumulator(text);
}

void read(std::string_view key, std::string_view text, const Format*& field) {
  std::vector<std::string> names{"f32", "f16", "bf16"};
  if (key == "probabilities") {
    names.insert(names.end(), {"e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"});
    // They may be rounded to any other FP8 too, if that holds the largest of them, which is 1.
    const Format* const named = find_format(normalized(text));
    if (named != nullptr && named->is_signed_float() && named->bits() == 8 && named->max_exponent() > 0) {
      field = named;
      return;
    }
  }
  field = &parse_format(names[parse_choice(key, text, names)]);
}

void read(std::string_view key, std::string_view text, double& field) {
  const std::string digits = normalized(text);
  char* stop = nullptr;
  field = std::strtod(digits.c_str(), &stop);
  // Nothing catches an error of 0, and taking that for no demand would let any verdict through.
  const bool takes_zero = key != "must_catch";
  const bool in_range = (takes_zero ? field >= 0 : field > 0) && field <= 1;
  if (digits.empty() || *stop != '\0' || !in_range) {
    throw UsageError(
        fmt::format("{} is '{}': use a number {} 1", key, text, takes_zero ? "from 0 to" : "above 0, up to"));
  }
}

template <class Integer>
void read(std::string_view key, std::string_view text, Integer& field, Range range) {
  field = static_cast<Integer>(parse_integer(key, text, range.least, range.most));
}

template <class Enum>
  requires std::is_enum_v<Enum>
void read(std::string_view key, std::string_view text, Enum& field) {
  field = parse<Enum>(key, text);
}

std::string written(const Accumulator& field) { return field.name; }
std::string written(const Activations& field) { return field.text(); }
std::string written(const Format* field) { return std::string(field->name); }

template <class Value>
std::string written(Value field) {
  if constexpr (std::is_enum_v<Value>) {
    return std::string(name_of(field));
  } else {
    return fmt::format("{}", field);
  }
}

void set_key(Declaration& declaration, std::string_view key, std::string_view value) {
  const std::vector<std::string> names = Declaration::keys();
  const std::string& chosen = names[normalized(key) == "accumulator" ? 0 : parse_choice("key", key, names)];
  for_each_key(declaration, [&](const char* name, auto& field, auto... range) {
    if (chosen == name) read(name, value, field, range...);
  });
  if (chosen == "accumulator.format" || chosen == "accumulator.rounding")
    declaration.accumulator->hold_sum_in(*declaration.accumulator->format);
  if (declaration.accumulator->exact_bits() < kLeastAccumulatorBits)
    throw UsageError(fmt::format("{} is '{}': use 0 for no alignment, or 7 to 52", chosen, value));
  if (declaration.quantizer->e4m3fnuz_max % 16 != 0)
    throw UsageError(fmt::format("{} is '{}': use 224 or 240", chosen, value));
  if (declaration.matmul->activations.format != nullptr && declaration.matmul->operands != &kF32)
    throw UsageError("activations and operands each say what becomes of a: keep one");
  if (chosen == names.front()) {
    declaration.changes_to_device_unit.reset();
    if (!device_unit(value, OperandKind::fp8)) return;
    declaration.device = normalized(value);
    declaration.changes_to_device_unit.emplace();
  } else if (declaration.changes_to_device_unit && chosen.starts_with("accumulator.")) {
    std::erase_if(*declaration.changes_to_device_unit,
                  [&](const auto& change) { return change.first == chosen; });
    declaration.changes_to_device_unit->emplace_back(chosen, normalized(value));
  }
}

// The unit gets the activations as the kernel has quantized them.
OperandKind kind_of_multiplied(const Problem& problem, const Activations& activations) {
  if (!activations.apply_to(problem) || problem.find_input("b") == nullptr) return operand_kind(problem);
  Problem formats;
  formats.add_input("a", *activations.format, {1});
  formats.add_input("b", problem.input("b").format(), {1});
  return operand_kind(formats);
}

Properties all_entries(const Declaration& declaration) {
  Properties result;
  for_each_key(declaration, [&](const char* name, const auto& field, auto...) {
    result.emplace_back(name, written(field));
  });
  return result;
}

}  // namespace

template <class Keys>
KeyGroup<Keys>::KeyGroup() : keys_(std::make_unique<Keys>()) {}

template <class Keys>
KeyGroup<Keys>::KeyGroup(const Keys& keys) : keys_(std::make_unique<Keys>(keys)) {}

template <class Keys>
KeyGroup<Keys>::KeyGroup(const KeyGroup& other) : KeyGroup(*other) {}

template <class Keys>
KeyGroup<Keys>& KeyGroup<Keys>::operator=(const KeyGroup& other) {
  if (this != &other) *keys_ = *other;
  return *this;
}

template <class Keys>
KeyGroup<Keys>::~KeyGroup() = default;

template class KeyGroup<Accumulator>;
template class KeyGroup<AttentionKeys>;
template class KeyGroup<ConversionKeys>;
template class KeyGroup<ElementwiseKeys>;
template class KeyGroup<MatmulKeys>;
template class KeyGroup<QuantizerKeys>;

std::vector<std::string> Declaration::keys() {
  const Declaration any;
  std::vector<std::string> names;
  for_each_key(any, [&](const char* name, const auto&...) { names.emplace_back(name); });
  return names;
}

void Declaration::set(std::string_view key, std::string_view value) {
  if (normalized(key) != "like") return set_key(*this, key, value);
  for (const auto& [preset_key, preset_value] : find_preset(value).keys)
    set_key(*this, preset_key, preset_value);
}

std::string Declaration::value_of(std::string_view key) const {
  return all_entries(*this)[parse_choice("key", key, keys())].second;
}

Declaration Declaration::for_problem(const Problem& problem) const {
  Declaration resolved = *this;
  if (!changes_to_device_unit) return resolved;
  const OperandKind stored = kind_of_multiplied(problem, matmul->activations);
  const bool is_widened = matmul->operands != &kF32 && stored != OperandKind::wide;
  *resolved.accumulator =
      device_unit(device, is_widened ? OperandKind::sixteen_bit : stored).value_or(*accumulator);
  resolved.changes_to_device_unit.reset();
  for (const auto& [key, value] : *changes_to_device_unit) resolved.set(key, value);
  return resolved;
}

Properties Declaration::entries() const {
  Properties result = all_entries(*this);
  const Properties defaults = all_entries({parse_accumulator(accumulator->name)});
  const auto first_optional = std::ranges::find(defaults, "abs_zero", &Properties::value_type::first);
  for (const Properties::value_type& usual : std::span(first_optional, defaults.end()))
    std::erase(result, usual);
  if (changes_to_device_unit) {
    // The other parameters differ from one of the device's units to the next.
    std::erase_if(result, [&](const Properties::value_type& entry) {
      return entry.first.starts_with("accumulator.") &&
             std::ranges::count(*changes_to_device_unit, entry.first, &Properties::value_type::first) == 0;
    });
    result.emplace(result.begin(), "accumulator.name", device);
  }
  return result;
}

}  // namespace fpconform
