#include "diagnosis/advice.h"

#include <fmt/format.h>

#include <cmath>
#include <map>

#include "framework/error.h"
#include "framework/presets.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

// A right kernel takes about a sixth of a sharp limit. One that takes much more is declared too tightly.
constexpr double kComfortableShare = 0.4;
constexpr int kNarrowUnitBits = 16;

void add_values(Properties& candidates, const char* key, std::initializer_list<const char*> values) {
  for (const char* value : values) candidates.emplace_back(key, value);
}

void add_keys_of_sums(const Problem& problem, const Declaration& declared, Properties& candidates) {
  if (declared.sums == SumCheck::bit_exact)
    add_values(candidates, "scale_order", {"product", "a-first", "b-first"});
  if (problem.find_input("bias") != nullptr) add_values(candidates, "bias", {"after-rounding"});
  if (problem.find_output("lse") != nullptr) add_values(candidates, "lse", {"base-2", "natural"});
  if (problem.inputs.front().format().bits() == 16) add_values(candidates, "scale_order", {"after-rounding"});
  if (find_operation(problem.op).signature.sums_along_k()) {
    add_values(candidates, "scale_order", {"ratio"});
  } else {
    add_values(candidates, "probabilities", {"f16", "bf16", "e4m3", "e4m3fnuz", "e5m2"});
    add_values(candidates, "probability_scale", {"1"});
  }
  // No narrow unit takes 16-bit operands. The presets name a wide one with them.
  if (declared.accumulator.exact_bits() > kNarrowUnitBits)
    add_values(candidates, "operands", {"f16", "bf16"});
  for (const char* name :
       {"blackwell-fp8", "blackwell-fp4", "cdna3", "rdna4", "fp8-via-fp16", "hopper", "ampere", "volta",
        "cdna4", "hopper-fp8:128", "ada-fp8:128", "hopper-fp8", "ada-fp8", "cdna5-assumed"}) {
    // A more exact unit excuses nothing, unless its very bits are asked for.
    if (declared.sums == SumCheck::bit_exact ||
        parse_accumulator(name).exact_bits() <= declared.accumulator.exact_bits())
      candidates.emplace_back("accumulator", name);
  }
  // It would excuse nearly any mistake, and a kernel that adds in f16 returns f16.
  if (problem.out_encoding().format == &kF16) add_values(candidates, "accumulator", {"fp16"});
  add_values(candidates, "split_sums", {"f16", "bf16"});
}

// A floor shows as the least scale that the kernel wrote.
void add_floors(const Tensor& scales, const Format& element, Properties& candidates) {
  double least = kInfinity;
  for (int64_t i = 0; i < scales.size(); ++i)
    least = scales.value(i) > 0 ? std::min(least, scales.value(i)) : least;
  if (!(least <= 1)) return;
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

}  // namespace

Properties declarations_to_try(const Problem& problem, const Outputs& outputs, const Declaration& declared) {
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
  for (const Preset& preset : presets()) {
    if (names_key_of(preset, candidates)) candidates.emplace_back("like", preset.name);
  }
  return candidates;
}

bool is_about_probabilities(const Properties::value_type& candidate) {
  const Properties keys =
      candidate.first == "like" ? find_preset(candidate.second).keys : Properties{candidate};
  return std::ranges::count(keys, "probabilities", &Properties::value_type::first) != 0;
}

Properties declarations_that_pass(const Properties& candidates, const Problem& problem, Outputs& outputs,
                                  const Declaration& declared, WeakVerdict weak) {
  Output& out = output(outputs, "out");
  const bool needed_only_first_wrong = std::exchange(out.needs_only_first_wrong, true);
  // Many presets come to the same declaration. Nothing stands for a failure.
  std::map<Properties, std::optional<double>> shares{{declared.entries(), std::nullopt}};
  Properties comfortable;
  Properties barely;
  for (const Properties::value_type& candidate : candidates) {
    Declaration other = declared;
    try {
      other.set(candidate.first, candidate.second);
      check_declaration(other);
    } catch (const UsageError&) {
      continue;
    }
    const auto [known, is_new] = shares.try_emplace(other.entries());
    std::optional<double>& share = known->second;
    if (is_new) {
      const Verdict verdict = find_operation(problem.op).judge(problem, outputs, other);
      if (!verdict.failed() && (weak == WeakVerdict::passes || !verdict.strength.is_weak()))
        share = verdict.sharp_share;
    }
    if (share) (*share < kComfortableShare ? comfortable : barely).push_back(candidate);
  }
  out.needs_only_first_wrong = needed_only_first_wrong;
  comfortable.insert(comfortable.end(), barely.begin(), barely.end());
  return comfortable;
}

Properties most_telling(const Properties& passing, size_t most_keys, size_t most_presets) {
  Properties keys;
  Properties likes;
  for (const Properties::value_type& each : passing) {
    if (each.first == "like") {
      likes.push_back(each);
    } else if (each.first == "accumulator" ||
               std::ranges::count(keys, each.first, &Properties::value_type::first) == 0) {
      keys.push_back(each);
    }
  }
  // A preset that holds the best key fits for the same reason, and not by being loose.
  std::ranges::stable_partition(likes, [&](const Properties::value_type& like) {
    return !keys.empty() && contains(find_preset(like.second).keys, keys.front());
  });
  keys.resize(std::min(keys.size(), most_keys));
  likes.resize(std::min(likes.size(), most_presets));
  keys.insert(keys.end(), likes.begin(), likes.end());
  return keys;
}

}  // namespace fpconform
