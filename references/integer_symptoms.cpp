#include "references/integer_symptoms.h"

#include <functional>

#include "references/check/checker.h"
#include "references/matmul/matmul.h"

namespace fpconform {
namespace {

// Says whether a rule gives the wrong output with this index.
using DeviationRule = std::function<bool(int64_t index, const Expectation& due)>;

double through_f32(double sum) { return decode(kF32, nearest_code(sum, kF32)); }

// The kernel takes K in two blocks, the second from `split` on, and pairs the products within each.
DeviationRule saturating_pairs(const Problem& problem, const Tensor& out, bool is_a_unsigned, int64_t split) {
  return
      [&problem, &out, is_a_unsigned, split, encoding = problem.out_encoding(),
       gain = problem.scalar("alpha") * problem.scalar("scale_out")](int64_t index, const Expectation& due) {
        const Shape at = coordinates({out.spec().matrices(), out.spec().rows(), out.spec().columns()}, index);
        const StoredOperand a(problem, "a", at[0]);
        const StoredRow of_a = a.row(at[1]);
        const StoredRow of_b = StoredOperand(problem, "b", at[0]).row(at[2]);
        const StoredRow& as_unsigned = is_a_unsigned ? of_a : of_b;
        const StoredRow& as_signed = is_a_unsigned ? of_b : of_a;
        const double lost = gain * (lost_to_saturated_pairs(as_unsigned, as_signed, 0, split) +
                                    lost_to_saturated_pairs(as_unsigned, as_signed, split, a.depth()));
        const double sum = due.exact - lost;
        // Such kernels may also take their sums through f32.
        if (out.format().is_integer()) return out.value(index) == sum || out.value(index) == through_f32(sum);
        // The bound is that of the true sum. The part that was lost would have had a few roundings in f32
        // too.
        const double bound = due.bound + (0x1p-20 * (std::fabs(lost) + std::fabs(due.exact)));
        return lost != 0 && accept_between(sum - bound, sum + bound, encoding)
                                .with_either_zero(out.format())
                                .contains(out.format(), out.code(index));
      };
}

std::vector<std::pair<Symptom, DeviationRule>> deviation_rules(const Problem& problem, const Tensor& out) {
  std::vector<std::pair<Symptom, DeviationRule>> rules;
  if (out.format().is_integer()) {
    rules.emplace_back(Symptom::rounded_through_f32, [&out](int64_t index, const Expectation& due) {
      return out.value(index) == through_f32(due.exact);
    });
  }
  const auto holds_bytes = [&](const char* name) {
    return problem.input(name).format().is_integer() && problem.input(name).format().bits() == 8;
  };
  if (!holds_bytes("a") || !holds_bytes("b")) return rules;
  // oneDNN halves a K that is too long for one block and too short for two. That matters if a half is odd.
  const int64_t half = ceil_div(problem.input("a").spec().columns(), 2);
  for (const bool is_a_unsigned : {true, false}) {
    rules.emplace_back(Symptom::saturated_pairs, saturating_pairs(problem, out, is_a_unsigned, 0));
    if (half % 2 == 1)
      rules.emplace_back(Symptom::saturated_pairs, saturating_pairs(problem, out, is_a_unsigned, half));
  }
  return rules;
}

void add_to_wrong_values(Symptom symptom, Verdict& verdict) {
  const auto with_symptom = [&](Symptoms symptoms) {
    if (symptoms.has(Symptom::wrong_value)) symptoms.add(symptom);
    return symptoms;
  };
  for (const auto& [symptoms, count] : std::exchange(verdict.findings, {}))
    verdict.findings[with_symptom(symptoms)] += count;
  for (Mismatch& example : verdict.mismatches) example.symptoms = with_symptom(example.symptoms);
}

void name_deviation(const Problem& problem, const Output& out, const Declaration& declaration,
                    Verdict& verdict) {
  std::vector<Expectation> expected;
  for (const auto& [symptom, rule] : deviation_rules(problem, out.tensor)) {
    // The examples rule out nearly every other fault, at no cost.
    bool fits = std::ranges::all_of(verdict.mismatches, [&, &gives = rule](const Mismatch& example) {
      return !example.symptoms.has(Symptom::wrong_value) ||
             gives(index_of(example.got, out.tensor.spec().shape),
                   {example.expected, example.exact, example.bound});
    });
    if (fits && expected.empty()) expected = expectations_of(matmul_reference, problem, {}, declaration);
    for (int64_t i = 0; fits && i < out.tensor.size(); ++i)
      fits = !out.is_written(i) || out.is_in(expected.at(i).set, i) || rule(i, expected.at(i));
    if (!fits) continue;
    add_to_wrong_values(symptom, verdict);
    break;
  }
}

}  // namespace

double lost_to_saturated_pairs(const StoredRow& as_unsigned, const StoredRow& as_signed, int64_t first,
                               int64_t end) {
  // To flip the top bit of a byte adds 128 to a signed value, and takes 128 from an unsigned one.
  const Code lift = as_unsigned.data->format().sign_mask();
  const Code drop = 0x80 - as_signed.data->format().sign_mask();
  const auto product = [&](int64_t k) {
    return int64_t{as_unsigned.code(k) ^ lift} * integer_value(kI8, as_signed.code(k) ^ drop);
  };
  double lost = 0;
  for (int64_t k = first; k + 1 < end; k += 2) {
    const int64_t pair = product(k) + product(k + 1);
    if (const int64_t excess = pair - std::clamp<int64_t>(pair, INT16_MIN, INT16_MAX); excess != 0) {
      lost += static_cast<double>(excess) * as_unsigned.scale(k / as_unsigned.group_size) *
              as_signed.scale(k / as_signed.group_size);
    }
  }
  return lost;
}

Reference matmul_reference_with_symptoms(const Problem& problem, const Outputs& outputs,
                                         const Declaration& declaration) {
  Reference reference = matmul_reference(problem, outputs, declaration);
  reference.way = [&, plain = std::move(reference.way)](size_t number) {
    Way way = plain(number);
    way.examine_whole = [&](Verdict& verdict) {
      if (verdict.wrong > 0) name_deviation(problem, output(outputs, "out"), declaration, verdict);
    };
    return way;
  };
  return reference;
}

}  // namespace fpconform
