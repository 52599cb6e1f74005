#include "diagnosis/part_search.h"

#include <fmt/format.h>

namespace fpconform {
namespace {

// A search tries some two hundred guesses on the narrow part.
constexpr double kMostWorkOfGuess = 1e6;
constexpr double kMostWorkOfExamining = 2.5e8;

bool is_narrow(const Costs& costs) {
  return costs.refuting <= kMostWorkOfGuess && costs.examining <= kMostWorkOfExamining / 8 &&
         costs.sharp <= kMostWorkOfExamining / 8;
}

std::vector<std::string> ids_of(const std::vector<Cause>& causes) {
  std::vector<std::string> ids;
  ids.reserve(causes.size());
  for (const Cause& cause : causes) ids.push_back(cause.id);
  return ids;
}

bool has_enough_wrong(const Failure& failure) {
  return failure.verdict.wrong >= Errors::kLeastErring || failure.verdict.rests_on_sharp_tests();
}

}  // namespace

bool can_examine_whole(const Costs& costs) {
  return costs.examining <= kMostWorkOfExamining + (1.5 * costs.proof);
}

void say_where(const Part& part, Cause& cause) {
  const std::string place = part.place();
  if (place.empty()) return;
  cause.text = fmt::format("within {}, {}", place, cause.text);
  if (std::ranges::any_of(part.origin, [](int64_t first) { return first != 0; }))
    cause.facts.push_back(
        fmt::format("other places in this report's cause and measures count from the start of {}", place));
}

PartSearch::PartSearch(const Part& whole, const Verdict& verdict, const Declaration& declaration,
                       Budget& budget)
    : whole_(whole), wrong_in_whole_(verdict.wrong), declaration_(declaration), budget_(budget) {
  const std::optional<OutputPlace> focus = first_wrong_place(verdict);
  const Costs costs = costs_of(whole.problem, declaration);
  if (focus && !can_examine_whole(costs)) {
    wide_part_ = part_around(whole, *focus, [&](const Problem& problem) {
      return costs_of(problem, declaration).examining <= kMostWorkOfExamining;
    });
  }
  const Part& wide = wide_part();
  if (costs_of(wide.problem, declaration).examining > budget.left()) return;
  wide_.emplace(wide.problem, wide.outputs, declaration, &budget, wide_part_ ? nullptr : &verdict);
  if (!focus) return;
  narrow_part_ = part_around(wide, wide.focus.value_or(*focus), [&](const Problem& problem) {
    return is_narrow(costs_of(problem, declaration));
  });
  if (narrow_part_) narrow_.emplace(narrow_part_->problem, narrow_part_->outputs, declaration, &budget);
}

void PartSearch::leave_out_sizes() {
  tries_sizes_ = false;
  if (wide_) wide_->tries_sizes = false;
  if (narrow_) narrow_->tries_sizes = false;
}

Failure* PartSearch::narrow() {
  if (narrow_ && narrow_->verdict.failed()) return &*narrow_;
  return wide_ && wide_->verdict.failed() ? &*wide_ : nullptr;
}

Cause PartSearch::cause() {
  if (!wide_) {
    budget_.spend(kInfinity);
    return sole_cause({});
  }
  // The rest is for trying the cause in other parts.
  std::optional<Budget::Share> here(std::in_place, budget_, wide_part_ || narrow_part_ ? 0.8 : 1);
  std::vector<Cause> nearby;
  if (narrow_ && narrow_->verdict.failed()) {
    const Budget::Share share(budget_, 0.6);
    nearby = causes_of(*narrow_);
  }
  // A sharp test may need more outputs than the wide part has, and their errors can still be measured.
  std::vector<Cause> causes = wide_->verdict.failed() ? std::vector<Cause>() : wide_->measurement().causes();
  const bool is_known_nearby = !nearby.empty() && !nearby.front().share;
  if (is_known_nearby && causes.empty()) causes = causes_of(*wide_, ids_of(nearby));
  // A mistake in an index may show only in a larger part, unless that has no other wrong output.
  const bool has_more_to_show = !narrow_ || !narrow_->verdict.failed() || has_enough_wrong(*wide_) ||
                                wide_->verdict.wrong > narrow_->verdict.wrong;
  const bool is_confirmed =
      std::ranges::any_of(causes, [&](const Cause& each) { return contains(ids_of(nearby), each.id); });
  if (!is_confirmed && has_more_to_show && wide_->verdict.failed()) {
    // Zeros, or one factor, leave a search of the larger part nothing to add to that of the smaller.
    causes = wide_->measurement().causes();
    const bool is_plain = narrow_ && !causes.empty() && !is_general(causes.front().id);
    if (!is_plain) causes = causes_of(*wide_);
  }
  here.reset();
  const bool holds_only_nearby = causes.empty() && is_known_nearby && narrow_ && has_enough_wrong(*narrow_);
  Failure& examined = holds_only_nearby ? *narrow_ : *wide_;
  Cause cause =
      stated_of(part_of(examined), holds_only_nearby ? std::move(nearby) : std::move(causes), examined);
  const bool has_all_wrong = wrong_in_whole_ > 0 && examined.verdict.wrong == wrong_in_whole_;
  if (!is_whole(examined) && cause.id != "unknown" && !has_all_wrong) try_elsewhere(cause);
  return cause;
}

Cause PartSearch::measures() {
  return wide_ ? stated_of(wide_part(), wide_->measurement().causes(), *wide_) : sole_cause({});
}

Cause PartSearch::stated_of(const Part& part, std::vector<Cause> causes, Failure& failure) {
  Cause cause = sole_cause(std::move(causes));
  failure.measurement().add_facts(cause);
  if (is_whole(failure)) return cause;
  // A part may hold few of many wrong outputs.
  if (cause.text == Measurement::kTooFew && wrong_in_whole_ >= Errors::kLeastErring)
    cause.text = sole_cause({}).text;
  if (wrong_in_whole_ > 0) {
    cause.facts.push_back(
        fmt::format("this is the part that was examined: it holds {} of the {} wrong outputs",
                    failure.verdict.wrong, wrong_in_whole_));
  }
  say_where(part, cause);
  return cause;
}

// The middle and the far end of the output tell whether the cause is that of one place.
void PartSearch::try_elsewhere(Cause& cause) {
  const std::vector<std::string> ids = split(cause.id, '|');
  for (const int64_t halves : {2, 1}) {
    OutputPlace place{"out", whole_.problem.find_output("out")->shape};
    for (int64_t& at : place.position) at = (at - 1) * halves / 2;
    if (!budget_.spend(static_cast<double>(size_of(whole_.problem)))) return;
    const std::optional<Part> part = part_around(
        whole_, place, [&](const Problem& problem) { return is_narrow(costs_of(problem, declaration_)); });
    if (!part || costs_of(part->problem, declaration_).examining > budget_.left()) return;
    Failure failure(part->problem, part->outputs, declaration_, &budget_);
    failure.tries_sizes = tries_sizes_;
    const bool fits = std::ranges::any_of(causes_of(failure, ids),
                                          [&](const Cause& each) { return contains(ids, each.id); });
    const char* const other =
        failure.verdict.failed() ? "was not found in the wrong outputs of" : "does not show in";
    cause.facts.push_back(fmt::format("this cause {} {}", fits ? "also fits" : other, part->place()));
  }
}

}  // namespace fpconform
