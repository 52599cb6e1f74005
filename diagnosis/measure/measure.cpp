#include "diagnosis/measure/measure.h"

#include <utility>

#include "operations/operation.h"

namespace fpconform {
namespace {

// These are shares of the error. A fit is named as the cause from the first, which leaves room for one output
// in thirty that a second effect spoils. From the second it rules out the causes that go by size, and from
// the third it is still worth a line among the facts.
constexpr double kNamed = 0.97;
constexpr double kStructured = 0.8;
constexpr double kReported = 0.7;
// Shares within this of each other differ by the noise of the sample, a few outputs in a thousand.
constexpr double kAsGood = 0.005;
// Of two variants of one cause the earlier is the plainer, and stays unless the later is better by this.
constexpr double kBetterVariant = 1e-4;

double share_of(const Explanation& fit) { return fit.share.value_or(0); }

// Errors of one step of the output fit a small factor or offset, whatever made them.
bool exceeds_rounding(const Points& points) {
  std::vector<double> half_steps;
  for (const Point& point : points) {
    if (point.errs()) half_steps.push_back(std::fabs(point.error()) / point.slack);
  }
  return std::ssize(half_steps) >= kLeastWrongOutputs && median_of(half_steps) > 2;
}

// The sample leaves out NaNs and infinities. If those are most of what is wrong, a fit misses the point.
bool are_mostly_finite(const Errors& errors, const std::vector<bool>& is_wrong) {
  int64_t balance = 0;
  for (int64_t i = 0; i < std::ssize(is_wrong); ++i) {
    if (is_wrong[i])
      balance +=
          errors.got.format().is_finite(errors.got.code(i)) && std::isfinite(errors.exact_at(i)) ? 1 : -1;
  }
  return balance >= 0;
}

// Returns the best variant of each cause that fits as well as any. A flexible fit counts only if no other
// does.
Explanations best_of(Explanations fits, double least_share) {
  std::erase_if(fits, [&](const Explanation& each) { return !(share_of(each) >= least_share); });
  if (fits.empty()) return fits;
  const double most = share_of(*std::ranges::max_element(fits, {}, share_of));
  // A flexible fit absorbs some of the noise too, so another may leave twice as much and still be as good.
  std::erase_if(fits,
                [&](const Explanation& each) { return 1 - share_of(each) > (2 * (1 - most)) + kAsGood; });
  if (const auto plain = std::ranges::find_if(fits, &Explanation::displaces_fits); plain != fits.end())
    return {*plain};
  if (std::ranges::all_of(fits, &Explanation::is_flexible)) return {fits.front()};
  Explanations best;
  for (const Explanation& each : fits) {
    if (each.is_flexible) continue;
    const auto known = std::ranges::find(best, each.cause, &Explanation::cause);
    if (known == best.end()) {
      best.push_back(each);
    } else if (share_of(each) > share_of(*known) + kBetterVariant) {
      *known = each;
    }
  }
  return best;
}

}  // namespace

std::vector<bool> wrong_elements(const Tensor& got, std::span<const Expectation> expected) {
  std::vector<bool> is_wrong(got.size());
  for (int64_t i = 0; i < std::ssize(expected); ++i)
    is_wrong[i] = !expected[i].set.contains(got.format(), got.code(i));
  return is_wrong;
}

ErrorAnalysis::ErrorAnalysis(const Problem& problem, const Tensor& got, std::span<const Expectation> expected,
                             const Tensor* scales)
    : problem_(problem),
      got_(got),
      scales_(scales),
      expected_(expected),
      is_wrong_(wrong_elements(got, expected)) {
  const Axis& items = find_operation(problem.op).signature.tensor("out").axes.front();
  zones_ = zones_of(got.spec(), is_wrong_, items.name == "H" ? "heads" : "batch items");
}

std::vector<const Zone*> ErrorAnalysis::regular_zones() const {
  std::vector<const Zone*> regular;
  for (const Zone& each : zones_) {
    if (!each.is_whole() && each.is_regular) regular.push_back(&each);
  }
  return regular;
}

const Explanations& ErrorAnalysis::fits() {
  if (std::exchange(is_fitted_, true) || problem_.is_stochastic()) return named_;
  // Zeros or a power of two in the whole tensor leave the costlier fits nothing to add.
  named_ = fits_that_tie();
  if (!named_.empty()) return named_;
  for (const Zone& zone : zones_) {
    const Errors errors(problem_, got_, expected_, zone);
    if (!exceeds_rounding(errors.points)) continue;
    Explanations all;
    for (Fitter* fit : {fit_uniform, fit_lines, fit_moves, fit_matmul, fit_attention}) fit(errors, all);
    // An irregular zone is the wrong outputs themselves, of which a true thing is not yet their cause.
    if (zone.is_regular && are_mostly_finite(errors, is_wrong_)) {
      is_structured_ = is_structured_ || std::ranges::any_of(all, [](const Explanation& each) {
                         return !each.is_flexible && share_of(each) >= kStructured;
                       });
      const Explanations best = best_of(all, kNamed);
      // After a flexible fit the search goes on, since a smaller zone may have a specific one.
      const bool is_specific = !best.empty() && !best.front().is_flexible;
      if (is_specific || named_.empty()) named_ = best;
      if (is_specific) break;
    }
    // What a flexible fit explains in part, it may explain by its many parameters alone.
    std::erase_if(all, [](const Explanation& each) { return each.is_flexible && share_of(each) < kNamed; });
    for (const Explanation& each : best_of(all, kReported)) {
      if (!partial_ || share_of(each) > share_of(*partial_) + kAsGood) partial_ = each;
    }
  }
  return named_;
}

Explanations ErrorAnalysis::fits_that_tie() const {
  const Errors errors(problem_, got_, expected_, zones_.front());
  Explanations all;
  if (exceeds_rounding(errors.points) && are_mostly_finite(errors, is_wrong_)) fit_uniform(errors, all);
  std::erase_if(all, [](const Explanation& each) { return !each.ties_with_mistakes; });
  return best_of(all, 1 - kAsGood);
}

Assessment ErrorAnalysis::assess(Explanations fitting) const {
  const std::vector<const Zone*> regular = regular_zones();
  // Of two products of ranges the first is described, since the second only leaves out what is right by
  // chance.
  const Zone& zone =
      regular.empty() ? zones_.front() : *(regular.back()->is_tiles ? regular.back() : regular.front());
  const auto wrong = std::count(is_wrong_.begin(), is_wrong_.end(), true);
  Assessment assessment{.fitting = std::move(fitting),
                        .has_too_few_wrong = wrong > 0 && wrong < kLeastWrongOutputs};
  if (!assessment.has_too_few_wrong) assessment.partial_fit = partial_;
  add_facts(Errors(problem_, got_, expected_, zone), is_wrong_, scales_, assessment);
  return assessment;
}

}  // namespace fpconform
