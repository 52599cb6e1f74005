#include "diagnosis/advice.h"

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "diagnosis/causes/likely_activations.h"
#include "framework/accumulator.h"
#include "framework/device_units.h"
#include "framework/error.h"
#include "framework/keys/attention.h"
#include "framework/keys/matmul.h"
#include "framework/presets.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

// A right kernel takes about a sixth of a sharp limit. Advice under which the errors take more than the first
// share is too tight to last, and with more than the second it ranks behind its equals.
constexpr double kComfortableShare = 0.4;
constexpr double kUsualShare = 0.28;
// Looseness counts binary orders of magnitude. Differences below the first number are those of the samples on
// which strength is measured. Advice that is looser than the best by the second is not shown.
constexpr double kAsTight = 0.7;
constexpr double kMuchLooser = 2;
// Advice that is tighter than this has reproduced the outputs, and has not just allowed for their errors.
constexpr double kLoosenessOfDerived = -7;
// The advice is one line of a report, which has room for so many of each kind.
constexpr size_t kMostKeys = 3;
constexpr size_t kMostPresets = 3;
// A lone failure stops once as many declarations have passed as a report shows, or one more in a slice, since
// the whole may refute one.
constexpr int kEnoughInWhole = 3;
constexpr int kEnoughInSlice = 4;
// The fine declarations leave the rest of the budget to the coarse ones, and a slice leaves it to the whole.
constexpr double kShareOfFine = 0.75;
constexpr double kShareOfSlice = 0.6;
// Users of the other presets have asked their library for that arithmetic. Triton gives it unasked.
constexpr std::string_view kMostCommonPreset = "triton-dot";

void add_values(Properties& candidates, const char* key, std::initializer_list<const char*> values) {
  for (const char* value : values) candidates.emplace_back(key, value);
}

void add_keys_of_sums(const Problem& problem, const Declaration& declared, Properties& candidates) {
  if (declared.sums == SumCheck::bit_exact)
    add_values(candidates, "scale_order", {"product", "a-first", "b-first"});
  for (const Activations& each : causes::likely_activations(problem))
    candidates.emplace_back("activations", each.text());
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
  // Sums in f16 would excuse nearly any mistake, and a kernel that means to add in f16 returns f16.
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
  return std::ranges::any_of(preset.keys, [&](const KeyValue& entry) {
    return std::ranges::count(candidates, entry.first, &KeyValue::first) != 0;
  });
}

// Returns nothing if the references cannot judge by it.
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

// Puts the tightest first, and those that pass only barely last.
void rank_advice(std::vector<Advice>& advice) {
  if (advice.empty()) return;
  const double tightest = std::ranges::min(advice, {}, &Advice::looseness).looseness;
  std::ranges::stable_sort(advice, {}, [&](const Advice& each) {
    return std::tuple(each.passes_barely(), std::floor((each.looseness - tightest) / kAsTight),
                      each.sharp_share > kUsualShare);
  });
}

// Returns what the errors are like, if the setting excuses them by their size alone.
std::optional<Explanation> cause_behind(const KeyValue& setting) {
  struct Key {
    std::string_view name;
    CauseId cause;
    std::string_view source;
  };
  static constexpr auto kKeys = std::to_array<Key>({
      {"accumulator", "narrow-accumulator", "the accumulator {}"},
      {"split_sums", "narrow-accumulator", "partial sums that are joined in {}"},
      {"products", "narrow-products", "products that are rounded to {}"},
      {"logits", "narrow-logits", "logits that are rounded to {}"},
      {"probabilities", "narrow-probabilities", "probabilities that are rounded to {}"},
      {"probability_scale", "probabilities-underflow", "probabilities that are cast without being scaled up"},
  });
  if (setting.first == "activations")
    return Explanation{"quantized-activations", causes::sentence_on_activations(setting.second)};
  for (const Key& key : kKeys) {
    if (key.name != setting.first) continue;
    const std::string_view source = setting.second == "fp16" ? "sums that are held in f16" : key.source;
    return Explanation{key.cause,
                       "the errors are like those of " + fmt::format(fmt::runtime(source), setting.second)};
  }
  return std::nullopt;
}

// Errors of one size can have several sources, so each that is within a factor of two of the best is named.
Advisory advisory_from(std::vector<Advice> advice, const Declaration& declared) {
  std::erase_if(advice, [](const Advice& each) { return !each.is_plausible; });
  rank_advice(advice);
  Explanations causes;
  for (const Advice& each : advice) {
    const std::optional<Explanation> behind = cause_behind(each.setting);
    if (!behind && causes.empty()) break;
    if (behind && each.passes_barely() == advice.front().passes_barely() &&
        each.looseness < advice.front().looseness + 1 && !contains(ids_of(causes), behind->cause))
      causes.push_back(*behind);
  }
  return {declared, std::move(advice), std::move(causes)};
}

bool is_plausible(const Advice& advice, Plausibility& plausibility) {
  return !advice.is_weak && plausibility.errors_look_like(advice.setting) &&
         !plausibility.is_too_loose(advice.setting, advice.sharp_share);
}

// The candidates are tried on the smallest slice that fails. What excuses that must then excuse the whole.
std::vector<Advice> plausible_among(Properties candidates, Examination& failure, Plausibility& plausibility) {
  if (const Failure* narrow = failure.narrowest_failing();
      narrow != nullptr && &narrow->slice != &failure.whole) {
    const Budget::Share share(failure.budget, kShareOfSlice);
    std::vector<Advice> nearby = declarations_that_pass(candidates, narrow->slice, failure.declaration,
                                                        failure.budget, kEnoughInSlice);
    rank_advice(nearby);
    // A slice lacks the rows from which a scale for several was chosen, so it cannot refute one.
    std::erase_if(candidates, [&](const KeyValue& each) {
      return !nearby.empty() || !declaration_with(each, failure.declaration)
                                     .value_or(Declaration())
                                     .matmul->activations.span_rows();
    });
    std::ranges::move(settings_of(nearby), std::back_inserter(candidates));
  }
  std::vector<Advice> advice =
      declarations_that_pass(candidates, failure.whole, failure.declaration, failure.budget, kEnoughInWhole);
  for (Advice& each : advice) each.is_plausible = is_plausible(each, plausibility);
  std::erase_if(advice, [](const Advice& each) { return !each.is_plausible; });
  return advice;
}

// Coarse declarations are tried only if no finer one fits well.
std::vector<Advice> fine_or_coarse_advice(Examination& failure, Plausibility& plausibility,
                                          std::string_view target) {
  const Budget::Share share(failure.budget, kShareOfAdvice, kSearchForAdvice);
  std::vector<Advice> advice;
  for (const bool wants_coarse : {false, true}) {
    const Budget::Share of_kind(failure.budget, wants_coarse ? 1 : kShareOfFine);
    Properties candidates = declarations_to_try(failure.whole, failure.declaration, target);
    std::erase_if(candidates, [&](const KeyValue& each) {
      return is_coarse(each, failure.declaration) != wants_coarse || !plausibility.errors_look_like(each);
    });
    plausibility.keep_matching_unit(candidates);
    std::ranges::move(plausible_among(candidates, failure, plausibility), std::back_inserter(advice));
    if (!std::ranges::all_of(advice, &Advice::passes_barely)) break;
  }
  return advice;
}

// Unless the kernel returns f16, sums in f16 are a mistake, and so a cause that no advice goes with.
std::optional<Explanation> sums_in_f16(Examination& failure, Plausibility& plausibility) {
  const KeyValue setting{"accumulator", "fp16"};
  const Failure* const narrow = failure.narrow();
  const Problem& problem = failure.whole.problem;
  if (narrow == nullptr || problem.out_encoding().format == &kF16 ||
      !plausibility.errors_look_like(setting) || operand_kind(problem) == OperandKind::wide)
    return std::nullopt;
  const std::vector<Advice> passing =
      declarations_that_pass({setting}, narrow->slice, failure.declaration, failure.budget);
  std::optional<Explanation> cause =
      !passing.empty() && is_plausible(passing.front(), plausibility) ? cause_behind(setting) : std::nullopt;
  if (cause) cause->text = said_within(narrow->slice.place(), cause->text);
  return cause;
}

}  // namespace

Properties declarations_to_try(const Slice& slice, const Declaration& declared, std::string_view target) {
  const Problem& problem = slice.problem;
  const Outputs& outputs = slice.outputs;
  Properties candidates;
  // Each choice that is open by default may have been closed by the declaration.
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

std::vector<Advice> declarations_that_pass(const Properties& candidates, const Slice& slice,
                                           const Declaration& declared, Budget& budget, int enough) {
  const Problem& problem = slice.problem;
  const Costs costs = costs_of(problem, declared);
  // Many presets come to the same declaration. An empty entry stands for a failure.
  std::map<Properties, std::optional<Advice>> judged{{declared.entries(), std::nullopt}};
  std::vector<Advice> passing;
  for (const KeyValue& candidate : candidates) {
    const std::optional<Declaration> other = declaration_with(candidate, declared);
    if (!other) continue;
    const auto [known, is_new] = judged.try_emplace(other->entries());
    std::optional<Advice>& advice = known->second;
    if (is_new && enough > 0) {
      const std::optional<Verdict> verdict =
          budget.verdict_on(problem, slice.outputs, *other, {.stops_at_first_wrong = true}, costs);
      if (verdict && !verdict->failed()) advice = advice_from(*verdict, problem, *other);
      enough -= advice ? 1 : 0;
    }
    if (advice) passing.emplace_back(*advice).setting = candidate;
  }
  return passing;
}

bool Advice::passes_barely() const { return sharp_share >= kComfortableShare; }

Properties settings_of(const std::vector<Advice>& advice) {
  Properties settings;
  for (const Advice& each : advice) settings.push_back(each.setting);
  return settings;
}

bool Advisory::corrects(const Assessment& assessment) const {
  if (causes.empty()) return false;
  // Quantized activations are derived, so a tight pass under them outweighs a fit to what they did.
  if (!advice.empty() && advice.front().setting.first == "activations" &&
      advice.front().looseness < kLoosenessOfDerived)
    return true;
  if (assessment.fitting.empty()) return decides_sizes && assessment.is_unexplained();
  // The bounds of several roundings overlap, and the sharp tests, which advice has passed, tell them apart.
  return assessment.has(kBySize) && std::ranges::none_of(advice, [&](const Advice& each) {
           const std::optional<Explanation> behind = cause_behind(each.setting);
           return behind && contains(ids_of(assessment.fitting), behind->cause);
         });
}

Properties Advisory::most_useful(const Assessment& assessment) const {
  Properties telling;
  size_t keys = 0;
  for (const Advice& each : advice) {
    const KeyValue& setting = each.setting;
    if (each.looseness > advice.front().looseness + kMuchLooser) continue;
    // A narrow unit does drop small terms, and the errors have been compared with those of its model.
    if (assessment.has(kMiscountsTerms) && !names_other_unit(setting, declared) &&
        declared.sums != SumCheck::bit_exact)
      continue;
    if (assessment.predicts_outputs() && only_widens(setting, declared)) continue;
    // One value of each key is shown, but several accumulators and presets.
    const bool is_preset = setting.first == "like";
    const bool is_repeated = !is_preset && setting.first != "accumulator" &&
                             std::ranges::count(telling, setting.first, &KeyValue::first) != 0;
    if (is_repeated || (is_preset ? telling.size() - keys == kMostPresets : keys == kMostKeys)) continue;
    telling.push_back(setting);
    keys += is_preset ? 0 : 1;
  }
  return telling;
}

Advisory advisory_for(Examination& failure, std::string_view target) {
  const Declaration& declared = failure.declaration;
  failure.wide();  // Cutting and measuring serve the cause too, so they come before the share of the advice.
  Plausibility plausibility(failure, target);
  Advisory advisory = advisory_from(fine_or_coarse_advice(failure, plausibility, target), declared);
  // On ordinary data the bound of a narrow format holds many a mistake that its replays do not. So where the
  // sharp tests can run, a cause that goes by size is named only if the outputs pass them under it.
  advisory.decides_sizes =
      declared.sums == SumCheck::bounded && find_operation(failure.whole.problem.op).uses_accumulator;
  if (!advisory.decides_sizes) return {declared, std::move(advisory.advice)};
  const bool fits_well = !advisory.advice.empty() && !advisory.advice.front().passes_barely() &&
                         !is_coarse(advisory.advice.front().setting, declared);
  const std::optional<Explanation> in_f16 = fits_well ? std::nullopt : sums_in_f16(failure, plausibility);
  if (in_f16) advisory.causes.push_back(*in_f16);
  // A few outputs beyond their bound fit some known mistake by chance.
  const bool are_few = failure.verdict.wrong > 0 && failure.verdict.wrong < kLeastWrongOutputs;
  advisory.excuses_errors = !advisory.causes.empty() && (fits_well || are_few);
  return advisory;
}

bool Poll::add(Examination& failure) {
  const bool is_first = voters_ == 0;
  std::vector<Advice> passing = declarations_that_pass(
      is_first ? declarations_to_try(failure.whole, failure.declaration, target_) : settings_of(agreed_),
      failure.whole, failure.declaration, failure.budget);
  // What a later failure had no budget for is not refuted by it.
  if (!is_first && failure.budget.is_closed()) return false;
  if (is_first) declared_ = failure.declaration;
  ++voters_;
  Plausibility plausibility(failure, target_);
  for (Advice& each : passing) {
    const Advice before = is_first ? each : *std::ranges::find(agreed_, each.setting, &Advice::setting);
    each.is_plausible = before.is_plausible || is_plausible(each, plausibility);
    each.looseness = before.looseness + ((each.looseness - before.looseness) / voters_);
    if (!each.sharp_share) each.sharp_share = before.sharp_share;
    if (each.sharp_share && before.sharp_share)
      each.sharp_share = *before.sharp_share + ((*each.sharp_share - *before.sharp_share) / voters_);
  }
  agreed_ = std::move(passing);
  return true;
}

Advisory Poll::outcome() const { return advisory_from(agreed_, declared_); }

}  // namespace fpconform
