#include "diagnosis/own_outputs.h"

#include "diagnosis/advice.h"
#include "diagnosis/part_search.h"
#include "framework/accumulator.h"
#include "framework/device_units.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

// A search ends once so many different declarations have passed on a part, or on all outputs.
constexpr int kEnoughNearby = 4;
constexpr int kEnoughAdvice = 3;

// Errors of one size can have several sources, so each that fits as well as the best is named.
std::vector<Cause> causes_behind(const std::vector<Advice>& advice) {
  std::vector<Cause> causes;
  for (const Advice& each : advice) {
    const std::optional<Cause> behind = cause_behind(each.setting);
    if (!behind && causes.empty()) break;
    if (behind && each.passes_barely() == advice.front().passes_barely() &&
        each.looseness < advice.front().looseness + 1 &&
        std::ranges::count(causes, behind->id, &Cause::id) == 0)
      causes.push_back(*behind);
  }
  return causes;
}

class ExplanationSearch {
 public:
  ExplanationSearch(Part& whole, const Result& result, const Declaration& declared, Budget& budget)
      : whole_(whole),
        result_(result),
        declared_(declared),
        budget_(budget),
        parts_(whole, result.verdict, declared, budget) {
    if (const Failure* const wide = parts_.wide())
      plausibility_.emplace(*wide, *parts_.smallest(), declared, result.target);
  }

  // Coarse declarations are tried only if no finer one fits well.
  std::vector<Advice> advice() {
    const Budget::Share share(budget_, 0.7, kSearchForAdvice);
    std::vector<Advice> advice;
    for (const bool wants_coarse : {false, true}) {
      Properties candidates = declarations_to_try(whole_.problem, whole_.outputs, declared_, result_.target);
      const Budget::Share of_kind(budget_, wants_coarse ? 1 : 0.75);
      std::erase_if(candidates, [&](const KeyValue& each) {
        return is_coarse(each, declared_) != wants_coarse ||
               (plausibility_ && !plausibility_->errors_look_like(each));
      });
      keep_own_unit(candidates);
      std::ranges::move(passing(candidates), std::back_inserter(advice));
      if (!std::ranges::all_of(advice, &Advice::passes_barely)) break;
    }
    rank_advice(advice);
    return advice;
  }

  Cause cause(const std::vector<Advice>& advice) {
    const Budget::Share share(budget_, 1, kSearchForCause);
    if (declared_.sums != SumCheck::bounded || !find_operation(whole_.problem.op).uses_accumulator)
      return parts_.cause();
    // On ordinary data the bound of a narrow format holds many a mistake that its replays do not. So a cause
    // that goes by size is named only if the outputs pass the sharp tests under it.
    parts_.leave_out_sizes();
    std::vector<Cause> by_size = causes_behind(advice);
    const bool fits_well =
        !advice.empty() && !advice.front().passes_barely() && !is_coarse(advice.front().setting, declared_);
    if (!fits_well) {
      if (const std::optional<Cause> in_f16 = sums_in_f16()) by_size.push_back(*in_f16);
    }
    // A few outputs beyond their bound fit some known mistake by chance.
    const bool are_few = result_.verdict.wrong > 0 && result_.verdict.wrong < Errors::kLeastErring;
    Cause found = !by_size.empty() && (fits_well || are_few) ? parts_.measures() : parts_.cause();
    if (by_size.empty() || found.id != "unknown" || found.share) return found;
    Cause cause = sole_cause(std::move(by_size));
    cause.facts = found.facts;
    return cause;
  }

 private:
  // If the outputs have the very bits of a unit, the other units only happen to lose as much.
  void keep_own_unit(Properties& candidates) {
    // A part that is right has the bits of any unit that is exact enough.
    if (!plausibility_ || declared_.sums == SumCheck::bit_exact || parts_.narrow() != parts_.smallest())
      return;
    const auto unit_of = [&](const KeyValue& each) {
      Declaration other = declared_;
      other.set(each.first, each.second);
      return std::pair(other.accumulator->name, other.accumulator->promote_every);
    };
    const auto own = std::ranges::find_if(candidates, [&](const KeyValue& each) {
      return each.first == "accumulator" && names_other_unit(each, declared_) &&
             plausibility_->has_bits_of(each);
    });
    if (own == candidates.end()) return;
    const auto unit = unit_of(*own);
    std::erase_if(candidates, [&](const KeyValue& each) { return unit_of(each) != unit; });
  }

  // They are tried on the smallest part that fails. What excuses that part must then excuse all.
  std::vector<Advice> passing(Properties candidates) {
    if (Failure* const part = parts_.narrow(); part != nullptr && !parts_.is_whole(*part)) {
      const Budget::Share share(budget_, 0.6);
      std::vector<Advice> nearby =
          declarations_that_pass(candidates, part->problem, part->outputs, declared_, budget_, kEnoughNearby);
      rank_advice(nearby);
      candidates = settings_of(nearby);
    }
    std::vector<Advice> advice =
        declarations_that_pass(candidates, whole_.problem, whole_.outputs, declared_, budget_, kEnoughAdvice);
    std::erase_if(advice, [&](const Advice& each) { return !is_telling(each); });
    return advice;
  }

  bool is_telling(const Advice& advice) {
    return !advice.is_weak &&
           !(plausibility_ && plausibility_->is_too_loose(advice.setting, advice.sharp_share));
  }

  // Unless the kernel returns f16, such sums are a mistake, and so a cause that no advice goes with.
  std::optional<Cause> sums_in_f16() {
    const KeyValue setting{"accumulator", "fp16"};
    Failure* const part = parts_.smallest();
    if (part == nullptr || whole_.problem.out_encoding().format == &kF16 || !plausibility_ ||
        !plausibility_->errors_look_like(setting) || operand_kind(whole_.problem) == OperandKind::wide)
      return std::nullopt;
    const std::vector<Advice> passing =
        declarations_that_pass({setting}, part->problem, part->outputs, declared_, budget_);
    std::optional<Cause> cause =
        !passing.empty() && is_telling(passing.front()) ? cause_behind(setting) : std::nullopt;
    if (cause) say_where(parts_.part_of(*part), *cause);
    return cause;
  }

  Part& whole_;
  const Result& result_;
  const Declaration& declared_;
  Budget& budget_;
  PartSearch parts_;
  std::optional<Plausibility> plausibility_;
};

}  // namespace

void explain_within(Budget& budget, Part& whole, const Declaration& declaration, Result& result) {
  ExplanationSearch search(whole, result, declaration, budget);
  // The likeliest reason of all is a right kernel that is declared wrongly.
  const std::vector<Advice> advice = search.advice();
  result.cause = search.cause(advice);
  result.passes_with = most_telling(advice, result.cause, declaration);
  budget.report(result.verdict);
}

void explain_outputs(Problem&& problem, Outputs&& outputs, const Declaration& declaration, Result& result) {
  if (const std::optional<Cause> evident = evident_cause(result.verdict)) {
    result.cause = *evident;
    return;
  }
  Budget budget(costs_of(problem, declaration));
  Part whole{std::move(problem), std::move(outputs)};
  explain_within(budget, whole, declaration, result);
}

}  // namespace fpconform
