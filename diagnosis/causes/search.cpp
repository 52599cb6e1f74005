#include "diagnosis/causes/search.h"

#include "diagnosis/causes/edits.h"

namespace fpconform {
namespace {

// The known mistakes leave the rest of the budget to the later steps, which are more often right than the
// rarest of their variants.
constexpr double kShareOfMistakes = 0.7;

// Runs the tests of one turn, which is 0, kManyVariants or kLastResort, and adds those that match.
void add_matches(const Failure& failure, const Search& search, CauseTraits turn, Explanations& found) {
  const bool is_sharp = failure.verdict.rests_on_sharp_tests();
  const bool needs_checker = is_sharp || failure.options.ignored != nullptr;
  for (const CauseRow& row : causes::kTable) {
    const CauseId cause(row);
    if (row.test == nullptr || (row.traits & (kManyVariants | kLastResort)) != turn) continue;
    if (!search.admits(cause) || (cause.has(kBySize) && !search.tries_sizes)) continue;
    if (needs_checker && !cause.has(kAsksChecker)) continue;
    if (!row.applies(failure.problem) || (failure.problem.is_stochastic() && !cause.has(kHoldsWithDraws)))
      continue;
    if (is_sharp && !found.empty() && found.back().cause.has(kSettlesSharpFailure)) return;
    if (!failure.budget.spend(static_cast<double>(failure.out.size()))) return;
    if (Match text = row.test(failure)) found.push_back({cause, *std::move(text)});
  }
}

Explanations known_mistakes(const Failure& failure, const Search& search) {
  const Budget::Share share(failure.budget, kShareOfMistakes);
  Explanations found;
  for (const CauseTraits turn : {CauseTraits{0}, kManyVariants}) add_matches(failure, search, turn, found);
  return found;
}

// A fit knows only a sample of the finite outputs. To tie with a known mistake its factor, which is near a
// power of two, must hold in all outputs as the mistake does.
bool holds_in_all(const Failure& failure, const Explanation& fit) {
  const auto fitted = fit.values.find("factor");
  if (fitted == fit.values.end() || !failure.only_out_is_wrong) return true;
  const double factor = fitted->second < 0 ? -1 : power_of_two(std::ilogb(1.5 * fitted->second));
  return fits_with(failure, [&](double exact) { return exact * factor; });
}

// A kernel may make a known mistake in one of its code paths alone, such as that for the last tile.
Explanations mistakes_in_zone(Failure& failure, const Search& search) {
  if (!failure.only_out_is_wrong || failure.verdict.wrong < kLeastWrongOutputs) return {};
  // The cases sort their vectors, so a range of places there is really a range of values.
  if (failure.out.spec().shape.size() == 1) return {};
  // Where attention may give NaN it may mostly give anything, so rows of NaN fit any mistake that leads
  // there.
  if (!causes::has_exact_cases(failure.problem) && failure.verdict.shows(Symptom::unexpected_nan)) return {};
  for (const Zone* zone : failure.analysis().regular_zones()) {
    failure.options.ignored = &zone->outside;
    Explanations found = known_mistakes(failure, search);
    failure.options.ignored = nullptr;
    for (Explanation& each : found) each.text += ", for the outputs" + zone->phrase();
    if (!found.empty()) return found;
  }
  return {};
}

// NOLINTNEXTLINE(misc-no-recursion): a subproblem has no subproblems.
Explanations causes_in_subproblem(const Failure& failure, const Search& search) {
  const std::optional<Slice> worst = worst_subproblem(failure);
  if (!worst || !failure.budget.spend(0)) return {};
  Failure inner(*worst, failure.declaration, failure.budget);
  if (inner.verdict.wrong < kLeastWrongOutputs) return {};
  Explanations found = causes_of(inner, search);
  for (Explanation& each : found) each.text = said_within(worst->place(), each.text);
  return found;
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion)
Explanations causes_of(Failure& failure, const Search& search) {
  if (const std::optional<CauseId> evident = evident_cause(failure.verdict)) return {{*evident}};
  if (!failure.verdict.failed()) return {};
  failure.nans_are_evidence = search.nans_are_evidence;
  const auto is_admitted = [&](const Explanation& each) { return search.admits(each.cause); };
  Explanations found = known_mistakes(failure, search);
  ErrorAnalysis& analysis = failure.analysis();
  // An overflow leaves zeros, which say no more.
  if (std::ranges::any_of(found, [](const Explanation& each) { return each.cause.has(kOfRange); }))
    return found;
  if (!found.empty()) {
    for (const Explanation& fit : analysis.fits_that_tie()) {
      if (is_admitted(fit) && holds_in_all(failure, fit)) found.push_back(fit);
    }
    return found;
  }
  const Explanations& fits = analysis.fits();
  // Zeros in a zone are as if all of its terms were dropped, or its scale were 0, and are plainer than
  // either.
  if (std::ranges::none_of(fits, &Explanation::displaces_fits)) found = mistakes_in_zone(failure, search);
  if (found.empty() && std::ranges::all_of(fits, &Explanation::is_flexible))
    found = causes_in_subproblem(failure, search);
  if (!found.empty() || (fits.empty() && analysis.has_structure())) return found;
  std::ranges::copy_if(fits, std::back_inserter(found), is_admitted);
  // On data that is built for it, a narrow sum loses just some terms, and so has a fit. Every last resort is
  // therefore tried beside a fit, and the other failures of the run then tell which it is.
  add_matches(failure, found.empty() ? search : Search{.tries_sizes = search.tries_sizes}, kLastResort,
              found);
  return found;
}

bool confirms(Failure& failure, const Search& search) {
  return std::ranges::any_of(causes_of(failure, search),
                             [&](const Explanation& each) { return contains(search.among, each.cause); });
}

namespace causes {

bool always(const Problem& /*problem*/) { return true; }
bool has_exact_cases(const Problem& problem) { return find_operation(problem.op).has_exact_cases; }
bool has_indices(const Problem& problem) { return find_operation(problem.op).signature.has_indices(); }
bool has_softmax(const Problem& problem) {
  return find_operation(problem.op).signature.find_tensor("lse") != nullptr;
}
bool sums_along_k(const Problem& problem) { return find_operation(problem.op).signature.sums_along_k(); }

}  // namespace causes
}  // namespace fpconform
