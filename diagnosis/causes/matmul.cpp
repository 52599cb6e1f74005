// The known mistakes of matmuls, and of the accumulator that attention shares with them.

#include <fmt/format.h>

#include <utility>

#include "diagnosis/causes/edits.h"
#include "diagnosis/causes/likely_activations.h"
#include "diagnosis/unit_parameters.h"
#include "framework/accumulator.h"
#include "framework/keys/matmul.h"
#include "framework/presets.h"
#include "references/matmul/model.h"

namespace fpconform::causes {
namespace {

Match never_promoted(const Failure& failure) {
  Declaration other = failure.declaration;
  if (other.sums == SumCheck::bit_exact) other.sums = SumCheck::bounded;
  if (std::exchange(other.accumulator->promote_every, 0) == 0 || !failure.is_right_under(other))
    return std::nullopt;
  return "the errors are those of a running sum that is never promoted to f32";
}

// Holds the rows of a few wrong outputs, which refute nearly every other unit at little cost.
class WrongSums {
 public:
  explicit WrongSums(const Failure& failure) : failure_(failure) {
    constexpr size_t kMostSums = 6;
    const TensorSpec& out = failure.out.spec();
    for (int64_t index = 0; index < out.size() && sums_.size() < kMostSums; ++index) {
      if (!failure.is_wrong(index)) continue;
      const Shape at = coordinates({out.matrices(), out.rows(), out.columns()}, index);
      sums_.emplace_back(MatmulItem(failure.problem, at[0], failure.declaration), Rows{at[1]}, Rows{at[2]});
    }
  }

  bool are_given_by(const Accumulator& unit) const {
    return std::ranges::all_of(sums_, [&](const MatmulTerms& terms) {
      const Format& format = failure_.out.format();
      const double due =
          decode(format, rounded_code(MatmulModel(terms, unit).output(0, 0), terms.encoding()));
      const double got = failure_.out.value(terms.index(0, 0));
      return got == due || (std::isnan(got) && std::isnan(due));
    });
  }

 private:
  const Failure& failure_;
  std::vector<MatmulTerms> sums_;
};

}  // namespace

bool is_matmul(const Problem& problem) { return problem.op == "matmul"; }
bool is_matmul_or_attention(const Problem& problem) { return is_matmul(problem) || is_attention(problem); }

// Only outputs of one term can tell. Their values give the entry, and all must agree with that.
Match wrong_codebook_entry(const Failure& failure) {
  if (!failure.problem.input("b").format().is_codebook()) return std::nullopt;
  const Tensor& a = failure.problem.input("a");
  const Tensor& b = failure.problem.input("b");
  const int64_t n = b.spec().rows();
  const int64_t depth = b.spec().columns();
  std::map<Code, std::vector<int64_t>> outputs_of;
  for (int64_t row = 0; row < a.spec().rows() && a.spec().matrices() == 1; ++row) {
    std::vector<int64_t> used;
    for (int64_t k = 0; k < depth; ++k) {
      if (a.value((row * depth) + k) != 0) used.push_back(k);
    }
    if (used.size() != 1) return std::nullopt;
    for (int64_t j = 0; j < n; ++j) outputs_of[b.code((j * depth) + used[0])].push_back((row * n) + j);
  }
  for (const auto& [code, outputs] : outputs_of) {
    if (std::ranges::count_if(outputs, [&](int64_t i) { return failure.is_wrong(i); }) !=
        failure.verdict.wrong)
      continue;
    std::vector<double> ratios;
    for (const int64_t i : outputs) ratios.push_back(failure.out.value(i) / failure.expected[i].exact);
    const auto [least, most] = std::ranges::minmax(ratios);
    const double entry = decode(b.format(), code);
    // The weight and the output are rounded, each by at most 2^-8.
    if (most - least <= 0x1p-6 * std::fabs(most))
      return fmt::format("entry {} of the codebook is about {:.3g}, not {:.4g}", code,
                         entry * (least + most) / 2, entry);
  }
  return std::nullopt;
}

// Without the demand for its very bits, a unit is held only to its rounding, by the sums that round once.
Match unit_parameter(const Failure& failure) {
  constexpr int64_t kLongestSum = 4096;
  constexpr size_t kMostNamed = 3;
  const Accumulator& declared = *failure.declaration.accumulator;
  const bool is_bit_exact = failure.declaration.sums == SumCheck::bit_exact;
  const Tensor& a = failure.problem.input("a");
  const auto rounds_once = [&](int64_t i) {
    return failure.expected[i].bound != 0 && failure.expected[i].set.is_pinned(failure.out.format());
  };
  if (!a.format().is_signed_float() || !failure.problem.input("b").format().is_signed_float() ||
      a.spec().columns() > kLongestSum || failure.verdict.wrong == 0 ||
      (!is_bit_exact && (declared.format != &failure.out.format() || !failure.each_wrong(rounds_once))))
    return std::nullopt;
  const WrongSums wrong(failure);
  std::vector<std::string> fitting;
  for (const auto& [key, values] : parameters_of(declared)) {
    if (!is_bit_exact && key != "accumulator.rounding") continue;
    for (const std::string& value : values) {
      Declaration other = failure.declaration;
      *other.accumulator = with_parameter(declared, key, value);
      if (*other.accumulator == declared || !has_model(*other.accumulator) ||
          !wrong.are_given_by(*other.accumulator) || !failure.is_right_under(other))
        continue;
      fitting.push_back(fmt::format("{} = {}, not {}", key, value, value_of_parameter(declared, key)));
      break;
    }
  }
  if (fitting.empty() || fitting.size() > kMostNamed) return std::nullopt;
  return "the sums are those of a unit with " + join(fitting, "; or with ");
}

Match weights_rounded(const Failure& failure) {
  Declaration other = failure.declaration;
  if (std::exchange(other.accumulator->weights, Weights::any) == Weights::any ||
      !failure.is_right_under(other))
    return std::nullopt;
  return "the weights are rounded in another way than accumulator.weights declares";
}

std::vector<Activations> likely_activations(const Problem& problem) {
  std::vector<std::string> texts{
      "i8:1x32:f16:rounded-last", "i8:as-b", "i8:row", "i8:1x32", "i8:1x256", "i8:tensor", "u8:row:range",
      "u8:tensor:range"};
  if (!sums_along_k(problem) || problem.input("a").format().bits() < 16) return {};
  // A kernel for narrow floats most often gives its activations the format and the kind of scale of its
  // weights.
  if (const Format& weights = problem.input("b").format();
      weights.kind == FormatKind::floating && weights.bits() <= 8) {
    const Tensor* const scales = problem.find_input("scale_b");
    const bool is_mx = scales != nullptr && &scales->format() == &kE8m0;
    const std::string name(weights.bits() < 8 || weights.sign_bits == 0 ? kE4m3.name : weights.name);
    if (!is_mx) texts.insert(texts.end(), {name + ":row", name + ":tensor", name + ":as-b"});
    for (const char* rule : {":as-b:floor", ":as-b:rceil", ":as-b:even"}) {
      if (is_mx) texts.push_back(name + rule);
      if (is_mx && weights.bits() < 8) texts.push_back(std::string(weights.name) + rule);
    }
  }
  std::vector<Activations> likely;
  std::ranges::transform(texts, std::back_inserter(likely), Activations::from_text);
  std::erase_if(likely, [&](const Activations& each) { return !each.apply_to(problem); });
  return likely;
}

std::string sentence_on_activations(const std::string& value) {
  std::string settings = "activations=" + value;
  for (const Preset& preset : presets()) {
    if (preset.keys.size() == 1 && preset.keys.front().second == value)
      settings += fmt::format(" or the preset {}", preset.name);
  }
  return fmt::format("the kernel quantizes its activations, which {} declares", settings);
}

Match quantized_activations(const Failure& failure) {
  // Whoever demands a unit's very bits knows what that unit is given.
  if (failure.declaration.sums == SumCheck::bit_exact) return std::nullopt;
  Declaration other = failure.declaration;
  for (const Activations& each : likely_activations(failure.problem)) {
    other.matmul->activations = each;
    if (each != failure.declaration.matmul->activations && failure.is_right_under(other))
      return sentence_on_activations(each.text());
  }
  return std::nullopt;
}

Match narrow_accumulator(const Failure& failure) {
  if (is_attention(failure.problem)) return never_promoted(failure);
  // The accumulators below are known by their bounds alone, which a failure of the sharp tests is within.
  if (failure.verdict.rests_on_sharp_tests() || failure.problem.input("a").format().is_integer())
    return std::nullopt;
  // A wrong entry of a codebook makes errors of that size too, and so may one wrong row of many.
  if (const Tensor& b = failure.problem.input("b"); b.format().is_codebook()) {
    for (int64_t i = 0; i < b.size(); ++i) {
      if (b.value(i) != std::round(b.value(i))) return std::nullopt;
    }
    if (4 * failure.verdict.wrong < failure.out.size()) return std::nullopt;
  }
  Declaration other = failure.declaration;
  if (std::exchange(other.sums, SumCheck::bounded) == SumCheck::bit_exact && failure.is_right_under(other))
    return "the sums are within the accumulator's bound, but are not its model's bits; `fpconform probe` "
           "measures the unit";
  if (Match text = never_promoted(failure)) return text;
  for (int bits = other.accumulator->exact_bits() - 1; bits >= kF16.fraction_bits; --bits) {
    *other.accumulator = parse_accumulator("hopper-fp8");
    other.accumulator->alignment_bits = other.accumulator->result_bits = bits;
    if (failure.is_right_under(other))
      return fmt::format("the errors are those of an accumulator of {} fraction bits or fewer", bits);
  }
  *other.accumulator = parse_accumulator("fp16");
  return failure.is_right_under(other) ? "the errors are those of sums that are held in f16" : Match();
}

}  // namespace fpconform::causes
