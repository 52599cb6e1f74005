#include "diagnosis/advice.h"

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "framework/accumulator.h"
#include "framework/error.h"
#include "framework/keys/attention.h"
#include "framework/presets.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

// A right kernel takes about a sixth of a sharp limit. One that takes much more is declared too tightly.
constexpr double kComfortableShare = 0.4;
constexpr double kUsualShare = 0.28;
// In binary orders of magnitude. Smaller differences are those of the samples on which strength is measured.
constexpr double kAsTight = 0.7;
constexpr double kMuchLooser = 2;
constexpr size_t kMostKeys = 3;
constexpr size_t kMostPresets = 3;
// Users of the other presets have asked their library for that arithmetic. Triton gives it unasked.
constexpr std::string_view kMostCommonPreset = "triton-dot";

void add_values(Properties& candidates, const char* key, std::initializer_list<const char*> values) {
  for (const char* value : values) candidates.emplace_back(key, value);
}

void add_keys_of_sums(const Problem& problem, const Declaration& declared, Properties& candidates) {
  if (declared.sums == SumCheck::bit_exact)
    add_values(candidates, "scale_order", {"product", "a-first", "b-first"});
  if (problem.find_input("bias") != nullptr) add_values(candidates, "bias", {"after-rounding"});
  if (problem.find_output("lse") != nullptr) add_values(candidates, "lse", {"base-2", "natural"});
  add_values(candidates, "scale_order", {"after-rounding"});
  if (find_operation(problem.op).signature.sums_along_k()) {
    add_values(candidates, "scale_order", {"ratio"});
  } else {
    add_values(candidates, "probabilities", {"f16", "bf16", "e4m3", "e4m3fnuz", "e5m2", "e5m2fnuz"});
    add_values(candidates, "probability_scale", {"1"});
    add_values(candidates, "logits", {"f16", "bf16"});
  }
  // No narrow unit takes 16-bit operands. The presets name a wide one with them.
  if (declared.accumulator->exact_bits() >= kF32.fraction_bits)
    add_values(candidates, "operands", {"f16", "bf16"});
  for (const char* name :
       {"blackwell-fp8", "blackwell-fp4", "cdna3", "rdna4", "fp8-via-fp16", "hopper", "ampere", "volta",
        "cdna4", "hopper-fp8:128", "ada-fp8:128", "hopper-fp8", "ada-fp8", "cdna5-assumed"}) {
    // A more exact unit excuses nothing, unless its very bits are asked for.
    if (declared.sums == SumCheck::bit_exact ||
        parse_accumulator(name).exact_bits() <= declared.accumulator->exact_bits())
      candidates.emplace_back("accumulator", name);
  }
  if (find_operation(problem.op).signature.sums_along_k())
    add_values(candidates, "products", {"f16", "bf16"});
  // It would excuse nearly any mistake, and a kernel that means to add in f16 returns f16.
  if (problem.out_encoding().format == &kF16) add_values(candidates, "accumulator", {"fp16"});
  add_values(candidates, "split_sums", {"f16", "bf16"});
}

// A floor shows as the least scale that the kernel wrote.
void add_floors(const Tensor& scales, const Format& element, Properties& candidates) {
  double least = kInfinity;
  for (int64_t i = 0; i < scales.size(); ++i)
    least = scales.value(i) > 0 ? std::min(least, scales.value(i)) : least;
  // A floor guards against division by zero. A larger one would excuse a scale that was never computed.
  constexpr double kHighestFloor = 0x1p-10;
  if (!(least <= kHighestFloor)) return;
  // A number with few digits is the likelier, and an E8M0 scale keeps none of them.
  if (&scales.format() == &kE8m0) {
    for (const auto& [key, most] :
         {std::pair{"amax_floor", least * max_value(element)}, {"scale_floor", least}})
      candidates.emplace_back(key, fmt::format("1e{}", std::floor(std::log10(most))));
  }
  candidates.emplace_back("amax_floor", fmt::format("{:.2g}", least * max_value(element)));
  candidates.emplace_back("scale_floor", fmt::format("{}", static_cast<float>(least)));
}

bool names_key_of(const Preset& preset, const Properties& candidates) {
  return std::ranges::any_of(preset.keys, [&](const Properties::value_type& own) {
    return std::ranges::count(candidates, own.first, &Properties::value_type::first) != 0;
  });
}

// Nothing if the references cannot judge by it.
std::optional<Declaration> declaration_with(const KeyValue& setting, Declaration declaration) {
  try {
    declaration.set(setting.first, setting.second);
    check_declaration(declaration);
  } catch (const UsageError&) {
    return std::nullopt;
  }
  return without_idle_keys(std::move(declaration));
}

Advice advice_from(const Verdict& verdict, const Problem& problem, const Declaration& declaration) {
  const bool was_sharp = find_operation(problem.op).uses_accumulator &&
                         declaration.sums == SumCheck::bounded &&
                         verdict.strength.pinned < verdict.strength.outputs;
  // Rounded logits excuse no error that all outputs share, which is what a caught error measures. They do
  // excuse one of half a last place to a whole one in each weight.
  const double least = 0.75 * power_of_two(-declaration.attention->logits->fraction_bits);
  return {.looseness = std::log2(std::clamp(verdict.strength.caught_error(), least, 1.0)),
          .sharp_share = was_sharp ? std::optional(verdict.sharp_share) : std::nullopt,
          .is_weak = verdict.is_weak()};
}

}  // namespace

Properties declarations_to_try(const Problem& problem, const Outputs& outputs, const Declaration& declared,
                               std::string_view target) {
  Properties candidates;
  // The choices that the declaration has closed.
  for (const auto& [key, value] : Declaration().entries()) {
    if (value == "any") candidates.emplace_back(key, value);
  }
  if (find_operation(problem.op).quantized_values != nullptr) {
    add_values(candidates, "fused_roundings", {"any"});
    add_values(candidates, "residual_sum", {"any"});
    if (problem.out_encoding().format->is_integer()) {
      add_values(candidates, "integer_rounding", {"nearest-away", "toward-zero"});
      add_values(candidates, "integer_range", {"any", "centered"});
    }
  }
  if (find_operation(problem.op).uses_accumulator) {
    add_keys_of_sums(problem, declared, candidates);
  } else if (const Output* const scale = find_output(outputs, "scale")) {
    add_values(candidates, "scale_precision", {"input"});
    add_values(candidates, "rceil", {"f32"});
    add_values(candidates, "e4m3fnuz_max", {"224"});
    add_floors(scale->tensor, output(outputs, "out").tensor.format(), candidates);
    add_values(candidates, "division_ulps", {"2"});
  } else {
    add_values(candidates, "abs_zero", {"any"});
    add_values(candidates, "relu_limit", {"any"});
    add_values(candidates, "division_ulps", {"2"});
    add_values(candidates, "tanh_ulps", {"4096"});
    add_values(candidates, "intermediate", {"f16"});
  }
  std::vector<const Preset*> related;
  for (const Preset& preset : presets()) {
    if (names_key_of(preset, candidates)) related.push_back(&preset);
  }
  // A preset with fewer keys assumes less.
  std::ranges::stable_sort(related, {}, [](const Preset* each) {
    return std::pair(each->keys.size(), each->name != kMostCommonPreset);
  });
  for (const Preset* preset : related) candidates.emplace_back("like", preset->name);
  std::erase_if(candidates, [&](const KeyValue& each) {
    return !declaration_with(each, declared) || !fits_kernel(each, problem, declared, target);
  });
  return candidates;
}

std::vector<Advice> declarations_that_pass(const Properties& candidates, const Problem& problem,
                                           Outputs& outputs, const Declaration& declared, Budget& budget,
                                           int enough) {
  const Costs costs = costs_of(problem, declared);
  // Many presets come to the same declaration. Nothing stands for a failure.
  std::map<Properties, std::optional<Advice>> judged{{declared.entries(), std::nullopt}};
  std::vector<Advice> passing;
  for (const KeyValue& candidate : candidates) {
    const std::optional<Declaration> other = declaration_with(candidate, declared);
    if (!other) continue;
    const auto [known, is_new] = judged.try_emplace(other->entries());
    std::optional<Advice>& advice = known->second;
    if (is_new && enough > 0) {
      const std::optional<Verdict> verdict =
          budget.verdict_on(problem, outputs, *other, {.stops_at_first_wrong = true}, costs);
      if (verdict && !verdict->failed()) advice = advice_from(*verdict, problem, *other);
      enough -= advice ? 1 : 0;
    }
    if (advice) passing.emplace_back(*advice).setting = candidate;
  }
  return passing;
}

bool Advice::passes_barely() const { return sharp_share >= kComfortableShare; }

void rank_advice(std::vector<Advice>& advice) {
  if (advice.empty()) return;
  const double tightest = std::ranges::min(advice, {}, &Advice::looseness).looseness;
  std::ranges::stable_sort(advice, {}, [&](const Advice& each) {
    return std::tuple(each.passes_barely(), std::floor((each.looseness - tightest) / kAsTight),
                      each.sharp_share > kUsualShare);
  });
}

Properties settings_of(const std::vector<Advice>& advice) {
  Properties settings;
  for (const Advice& each : advice) settings.push_back(each.setting);
  return settings;
}

Properties most_telling(std::vector<Advice> advice, const Cause& cause, const Declaration& declared) {
  rank_advice(advice);
  Properties telling;
  size_t keys = 0;
  for (const auto& [setting, looseness, sharp_share, is_weak] : advice) {
    if (looseness > advice.front().looseness + kMuchLooser) continue;
    // A narrow unit does drop small terms, and the errors have been compared with its own.
    if (miscounts_terms(cause) && !names_other_unit(setting, declared) &&
        declared.sums != SumCheck::bit_exact)
      continue;
    if (predicts_outputs(cause) && only_widens(setting, declared)) continue;
    const bool is_preset = setting.first == "like";
    const bool is_repeated = !is_preset && setting.first != "accumulator" &&
                             std::ranges::count(telling, setting.first, &KeyValue::first) != 0;
    if (is_repeated || (is_preset ? telling.size() - keys == kMostPresets : keys == kMostKeys)) continue;
    telling.push_back(setting);
    keys += is_preset ? 0 : 1;
  }
  return telling;
}

bool Poll::add(const Problem& problem, Outputs& outputs, const Declaration& declared, Budget& budget) {
  const bool is_first = cases_ == 0;
  std::vector<Advice> passing = declarations_that_pass(
      is_first ? declarations_to_try(problem, outputs, declared, target_) : settings_of(agreed_), problem,
      outputs, declared, budget);
  // What a later case had no budget for is not refuted by it.
  if (!is_first && budget.is_closed()) return false;
  if (is_first) declared_ = declared;
  ++cases_;
  std::optional<Failure> failure;
  std::optional<Plausibility> plausibility;
  for (Advice& each : passing) {
    if (!each.is_weak && !contains(telling_, each.setting)) {
      if (!plausibility) {
        const Failure& own = failure.emplace(problem, outputs, declared, &budget);
        plausibility.emplace(own, own, declared, target_);
      }
      if (plausibility->errors_look_like(each.setting) &&
          !plausibility->is_too_loose(each.setting, each.sharp_share))
        telling_.push_back(each.setting);
    }
    if (is_first) continue;
    const Advice& before = *std::ranges::find(agreed_, each.setting, &Advice::setting);
    each.looseness = before.looseness + ((each.looseness - before.looseness) / cases_);
    if (!each.sharp_share) each.sharp_share = before.sharp_share;
    if (each.sharp_share && before.sharp_share)
      each.sharp_share = *before.sharp_share + ((*each.sharp_share - *before.sharp_share) / cases_);
  }
  agreed_ = std::move(passing);
  return true;
}

Properties Poll::advice(const Cause& cause) const {
  std::vector<Advice> telling = agreed_;
  std::erase_if(telling, [&](const Advice& each) { return !contains(telling_, each.setting); });
  return most_telling(std::move(telling), cause, declared_);
}

std::optional<Cause> cause_behind(const KeyValue& setting) {
  const auto& [key, value] = setting;
  if (key == "accumulator") {
    return Cause{"narrow-accumulator", value == "fp16"
                                           ? "the errors are like those of sums that are held in f16"
                                           : "the errors are like those of the accumulator " + value};
  }
  if (key == "split_sums")
    return Cause{"narrow-accumulator",
                 "the errors are like those of partial sums that are joined in " + value};
  if (key == "probability_scale")
    return Cause{"probabilities-underflow",
                 "the errors are like those of probabilities that are cast without being scaled up"};
  if (key != "products" && key != "logits" && key != "probabilities") return std::nullopt;
  return Cause{"narrow-" + key,
               fmt::format("the errors are like those of {} that are rounded to {}", key, value)};
}

}  // namespace fpconform
