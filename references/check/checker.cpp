#include "references/check/checker.h"

#include <fmt/format.h>

#include <map>

#include "framework/float_environment.h"
#include "references/check/best_way.h"
#include "references/check/joined_verdict.h"
#include "references/check/proof.h"
#include "references/check/sharp.h"

namespace fpconform {
namespace {

Verdict check_output(const Way& way, const OutputReference& reference, const Output& got,
                     const Declaration& declaration, CheckOptions options) {
  if (reference.spec.name != "out") options.ignored = nullptr;
  const bool can_replay = options.runs_sharp_tests && reference.replays;
  const bool is_declared = declaration.sums == SumCheck::bounded ||
                           (declaration.sums == SumCheck::bit_exact && way.is_replayed_without_model);
  SharpTests sharp(reference, got.tensor, options.stops_at_first_wrong);
  const bool shares_estimates =
      can_replay && is_declared && reference.has_cheap_estimates && !options.stops_at_first_wrong;

  Verdict verdict = prove(reference, got, options, shares_estimates ? &sharp : nullptr);
  // Replays add nothing to a failure, nor to outputs that each have one right value.
  if (can_replay && (is_declared || (declaration.sharpens_if_weak && verdict.is_weak())) &&
      !verdict.failed() && verdict.strength.pinned < verdict.strength.outputs)
    verdict = sharp.run(verdict);
  for (Mismatch& example : verdict.mismatches) {
    if (reference.describe && !options.stops_at_first_wrong)
      example.inputs = reference.describe(index_of(example.got, reference.spec.shape));
  }
  if (reference.is_side_output) {
    verdict.strength.caught_above = verdict.strength.caught_below = kInfinity;
    verdict.strength.has_tight_output = false;
  }
  return verdict;
}

// One call of the checker.
class Checker {
 public:
  Checker(MakeReference* make, const Problem& problem, const Outputs& outputs, const Declaration& declaration,
          const CheckOptions& options)
      : make_(make),
        problem_(problem),
        outputs_(outputs),
        declaration_(declaration),
        options_(options),
        reference_(make(problem, outputs, declaration)) {}

  Verdict verdict() const {
    return reference_.subproblems == nullptr ? check_ways().verdict : check_subproblems();
  }

  std::vector<Expectation> expectations(std::string_view name) const {
    const TensorSpec& spec = *problem_.find_output(name);
    // An output that lies in no subproblem is padding.
    std::vector expected(static_cast<size_t>(spec.size()),
                         Expectation{Acceptance::anything(*spec.format), kNan, 0, Unjudged::as_padding});
    if (reference_.subproblems != nullptr) {
      reference_.subproblems(problem_, [&](const Subproblem& part) {
        const std::vector<Expectation> of_part =
            expectations_of(reference_.reference_of_subproblem, part.problem, part.outputs_from(outputs_),
                            declaration_, name);
        const TensorSpec& spec_of_part = *part.problem.find_output(name);
        for (int64_t i = 0; i < spec_of_part.size(); ++i)
          expected[part.index_in_whole(spec_of_part, i)] = of_part[i];
        return true;
      });
      return expected;
    }
    const Way way = reference_.way(reference_.ways == 1 || outputs_.empty() ? 0 : check_ways().way);
    for (const OutputReference& each : way.outputs) {
      if (each.spec.name == name)
        for_each_expectation(each, [&](int64_t index, const Expectation& due) { expected[index] = due; });
    }
    return expected;
  }

 private:
  BestWay check_ways() const {
    return best_way(
        reference_.ways, [&](size_t number) { return check_way(reference_.way(number)); },
        [&](size_t failed, const Verdict& verdict, std::vector<size_t>& untried) {
          if (reference_.sample && options_.ignored == nullptr) keep_better_ways(failed, verdict, untried);
        });
  }

  // Drops the ways that do no better than a failed one on a sample of rows, and puts the best first. Each way
  // that is dropped is wrong somewhere, since the failed one is wrong in the sample.
  void keep_better_ways(size_t failed, const Verdict& verdict, std::vector<size_t>& untried) const {
    const Subproblem sample = reference_.sample(verdict);
    const Outputs outputs = sample.outputs_from(outputs_);
    const Checker on_sample(make_, sample.problem, outputs, declaration_, {});
    const auto wrong_in = [&](size_t way) {
      return on_sample.check_way(on_sample.reference_.way(way)).wrong;
    };
    const int64_t to_beat = wrong_in(failed);
    std::multimap<int64_t, size_t> better;
    for (const size_t way : std::exchange(untried, {})) {
      if (const int64_t wrong = wrong_in(way); wrong < to_beat || wrong == 0) better.emplace(wrong, way);
    }
    for (const auto& [wrong, way] : better) untried.push_back(way);
  }

  Verdict check_way(const Way& way) const { return check(way, outputs_, declaration_, options_); }

  Verdict check_subproblems() const {
    JoinedVerdict joined(outputs_);
    reference_.subproblems(problem_, [&](const Subproblem& part) {
      CheckOptions options{options_.runs_sharp_tests, options_.stops_at_first_wrong};
      std::vector<bool> ignored;
      if (options_.ignored != nullptr) {
        ignored = part.flags_from(*options_.ignored, "out");
        options.ignored = &ignored;
      }
      joined.add(part, check(reference_.reference_of_subproblem, part.problem, part.outputs_from(outputs_),
                             declaration_, options));
      return !options_.stops_at_first_wrong || !joined.has_failed();
    });
    return std::move(joined).finish();
  }

  MakeReference* make_;
  const Problem& problem_;
  const Outputs& outputs_;
  const Declaration& declaration_;
  CheckOptions options_;
  Reference reference_;
};

}  // namespace

Verdict check(const Way& way, const Outputs& outputs, const Declaration& declaration,
              const CheckOptions& options) {
  const DefaultFloatEnvironment environment;
  // A few outputs refute most of the problems that diagnosis asks about.
  for (const OutputReference& each : way.outputs) {
    if (!options.stops_at_first_wrong || each.spec.name != "out") continue;
    if (Verdict first = glance(each, output(outputs, "out"), options); first.failed()) return first;
  }
  Verdict verdict;
  for (const OutputReference& each : way.outputs) {
    verdict.add(check_output(way, each, output(outputs, each.spec.name), declaration, options));
    if (options.stops_at_first_wrong && verdict.failed()) return verdict;
  }
  if (way.examine_whole) way.examine_whole(verdict);
  if (declaration.sums == SumCheck::bit_exact && !way.lacks_model.empty()) {
    verdict.why_weak =
        fmt::format("bit-exact sums are demanded, but {}, so only the bound was checked", way.lacks_model);
  }
  return verdict;
}

Verdict check(MakeReference* reference, const Problem& problem, const Outputs& outputs,
              const Declaration& declaration, const CheckOptions& options) {
  const DefaultFloatEnvironment environment;
  return Checker(reference, problem, outputs, declaration, options).verdict();
}

std::vector<Expectation> expectations_of(MakeReference* reference, const Problem& problem,
                                         const Outputs& outputs, const Declaration& declaration,
                                         std::string_view output) {
  const DefaultFloatEnvironment environment;
  return Checker(reference, problem, outputs, declaration, {.runs_sharp_tests = false}).expectations(output);
}

}  // namespace fpconform
