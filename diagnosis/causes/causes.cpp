#include "diagnosis/causes/causes.h"

#include <cmath>

#include "operations/operation.h"

namespace fpconform {
namespace {

// Fewer are right for another rounding too easily.
constexpr int64_t kLeastOutputsForRounding = 16;

bool same(const Format& format, Code left, Code right) {
  return left == right || (format.is_nan(left) && format.is_nan(right));
}

// Most explanations suppose that each output has one right value, whatever is drawn.
bool applies(const Explainer& explainer, const Problem& problem) {
  return !problem.is_stochastic() ||
         contains(std::array{"outputs-flushed", "zero-sign", "nan-lost"}, explainer.id);
}

std::vector<Cause> causes_from(std::initializer_list<Explainers*> lists, const Failure& failure,
                               const std::vector<std::string>& among) {
  std::vector<Cause> causes;
  for (const bool last_resort : {false, true}) {
    for (Explainers* explainers : lists) {
      for (const Explainer& explainer : explainers(failure.problem)) {
        if (explainer.last_resort != last_resort || (!among.empty() && !contains(among, explainer.id)))
          continue;
        if (!applies(explainer, failure.problem)) continue;
        if (Explanation text = explainer.explain(failure))
          causes.push_back({std::string(explainer.id), *std::move(text)});
      }
    }
    if (!causes.empty()) break;
  }
  return causes;
}

}  // namespace

Failure::Failure(const Problem& failed, Outputs got, Declaration declared)
    : problem(failed), outputs(std::move(got)), declaration(std::move(declared)) {
  output(outputs, "out").expectations = &expected;
  verdict = find_operation(problem.op).judge(problem, outputs, declaration);
  output(outputs, "out").expectations = nullptr;
  output(outputs, "out").needs_only_first_wrong = true;
  if (!verdict.failed()) {
    verdict = find_operation(problem.op).judge(problem, outputs, declaration);
  } else if (declaration.sums == SumCheck::bounded) {
    declaration.sums = SumCheck::worst_case;
  }
  int64_t wrong = 0;
  for (int64_t i = 0; i < out().size(); ++i) wrong += is_wrong(i) ? 1 : 0;
  only_out_is_wrong = wrong == verdict.wrong;
}

const Signature& Failure::signature() const { return find_operation(problem.op).signature; }

bool Failure::is_right_for(const Problem& other) const { return is_right_for(other, outputs); }

bool Failure::is_right_for(const Problem& other, const Outputs& relabelled) const {
  const Verdict own = find_operation(other.op).judge(other, relabelled, declaration);
  if (own.failed() || own.strength.is_weak()) return false;
  // After an overflow no one value is right, and yet an explanation that foresees it says much.
  int64_t foreseen = own.strength.pinned;
  for (int64_t i = 0; i < out().size(); ++i)
    foreseen += is_wrong(i) && !out().format().is_finite(out().code(i)) ? 1 : 0;
  return 2 * foreseen >= verdict.strength.pinned;
}

bool Failure::is_right_under(const Declaration& other) const {
  const Verdict own = find_operation(problem.op).judge(problem, outputs, other);
  return !own.failed() && !own.strength.is_weak();
}

bool Failure::is_rounded_by(const std::function<Code(double)>& rounding) const {
  const Format& format = out().format();
  for (int64_t i = 0; only_out_is_wrong && i < out().size(); ++i) {
    const auto& [set, exact, bound] = expected[static_cast<size_t>(i)];
    const Code got = out().code(i);
    const Code predicted = rounding(exact);
    if (same(format, got, predicted)) continue;
    if (set.contains(format, got)) {
      // A right output refutes the explanation only where that had to make it wrong.
      if (bound == 0 && set.is_pinned(format) && !set.contains(format, predicted)) return false;
      continue;
    }
    if (bound == 0 || !std::isfinite(bound) || !format.is_valid(got)) return false;
    const bool within = decode(format, rounding(exact - bound)) <= decode(format, got) &&
                        decode(format, got) <= decode(format, rounding(exact + bound));
    if (!within) return false;
  }
  return only_out_is_wrong;
}

std::optional<Cause> evident_cause(const Verdict& verdict) {
  static const std::array<std::pair<Symptom, Cause>, 9> evident{{
      {Symptom::crash, {"crash", "the kernel's process dies"}},
      {Symptom::timeout, {"hang", "the kernel does not return"}},
      {Symptom::error, {"error", "the backend reports an error"}},
      {Symptom::out_of_bounds_write, {"stray-write", "the kernel writes outside its outputs"}},
      {Symptom::input_changed, {"input-changed", "the kernel writes to an input"}},
      {Symptom::unwritten, {"unwritten", "the kernel leaves outputs unwritten"}},
      {Symptom::seed_ignored, {"seed-ignored", "another seed gives the same draws"}},
      {Symptom::biased, {"biased-draws", "the draws do not follow the discarded fraction"}},
      {Symptom::too_weak,
       {"too-weak", "no output is known to be wrong, but the verdict proves less than is demanded"}},
  }};
  for (const auto& [symptom, cause] : evident) {
    // It would not account for the wrong values.
    if (symptom == Symptom::biased && verdict.wrong > 0) continue;
    if (verdict.shows(symptom)) return cause;
  }
  return std::nullopt;
}

std::optional<Cause> plain_cause_of_sharp_failure(const Problem& problem, const Outputs& outputs,
                                                  const Declaration& declaration) {
  const Tensor& out = output(outputs, "out").tensor;
  int64_t zeros = 0;
  while (zeros < out.size() && out.value(zeros) == 0) ++zeros;
  if (zeros == out.size()) return Cause{"all-zero", "every output is zero"};
  Problem other = problem;
  other.attributes["rounding"] = name_of(Rounding::toward_zero);
  if (out.size() < kLeastOutputsForRounding ||
      find_operation(other.op).judge(other, outputs, declaration).failed())
    return std::nullopt;
  return Cause{"other-rounding", "the rounding is toward-zero, not " + problem.attribute("rounding")};
}

std::vector<Cause> causes_of(const Failure& failure, const std::vector<std::string>& among) {
  if (const std::optional<Cause> evident = evident_cause(failure.verdict)) return {*evident};
  if (!failure.verdict.failed()) return {};
  if (!failure.verdict.rests_on_sharp_tests()) {
    return causes_from({explainers_of_outputs, explainers_of_convert, explainers_of_inputs,
                        explainers_of_elementwise, explainers_of_matmul, explainers_of_attention},
                       failure, among);
  }
  if (const std::optional<Cause> plain =
          plain_cause_of_sharp_failure(failure.problem, failure.outputs, failure.declaration))
    return among.empty() || contains(among, plain->id) ? std::vector{*plain} : std::vector<Cause>();
  // The others go by which outputs are outside their sets, and none is.
  return causes_from({explainers_of_inputs, explainers_of_attention}, failure, among);
}

Cause sole_cause(const std::vector<Cause>& causes) {
  if (causes.empty()) return {"unknown", "no known explanation reproduces these outputs"};
  Cause all = causes.front();
  for (const Cause& other : std::span(causes).subspan(1))
    all = {all.id + "|" + other.id, all.text + "; or, fitting as well: " + other.text};
  return all;
}

}  // namespace fpconform
