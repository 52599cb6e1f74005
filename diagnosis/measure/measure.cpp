#include "diagnosis/measure/measure.h"

#include <fmt/format.h>

#include <utility>

#include "diagnosis/measure/facts.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

constexpr double kNamed = 0.97;
constexpr double kStructured = 0.8;
constexpr double kReported = 0.7;
// Accounts within this of the best fit as well.
constexpr double kAsGood = 0.005;

// Errors of one step of the output fit a small factor or offset, whatever made them.
bool exceeds_rounding(const Points& points) {
  std::vector<double> steps;
  for (const Point& point : points) {
    if (point.errs()) steps.push_back(std::fabs(point.error()) / point.slack);
  }
  return std::ssize(steps) >= Errors::kLeastErring && median_of(steps) > 2;
}

// The points leave out NaNs and infinities. If those are most of what is wrong, an account misses the point.
bool accounts_for_wrong_outputs(const Errors& errors, const std::vector<bool>& is_wrong) {
  int64_t balance = 0;
  for (int64_t i = 0; i < std::ssize(is_wrong); ++i) {
    if (is_wrong[i])
      balance +=
          errors.got.format().is_finite(errors.got.code(i)) && std::isfinite(errors.exact_at(i)) ? 1 : -1;
  }
  return balance >= 0;
}

// The best of each id that fits as well as any. General ones count only if no other does.
Accounts best_of(Accounts accounts, double least_share) {
  std::erase_if(accounts, [&](const Account& each) { return !(each.share >= least_share); });
  if (accounts.empty()) return accounts;
  const double most = std::ranges::max(accounts, {}, &Account::share).share;
  // A general account has the freedom to fit some of the noise too.
  std::erase_if(accounts, [&](const Account& each) { return 1 - each.share > (2 * (1 - most)) + kAsGood; });
  // Many a mistake gives zeros, and they tell none of those apart.
  for (const Account& each : accounts) {
    if (each.id == "zeros" || each.id == "all-zero") return {each};
  }
  // Nor do values that nearly vanish, but their factor tells by how much.
  for (const Account& each : accounts) {
    if (each.id.ends_with("off-by-factor") && std::fabs(each.values.at("factor")) < 0x1p-10) return {each};
  }
  if (!std::ranges::all_of(accounts, &Account::is_general)) {
    std::erase_if(accounts, [](const Account& each) { return each.is_general; });
  } else {
    accounts.resize(1);
  }
  Accounts best;
  for (const Account& each : accounts) {
    const auto known = std::ranges::find(best, each.id, &Account::id);
    if (known == best.end()) {
      best.push_back(each);
    } else if (each.share > known->share + 1e-4) {
      *known = each;
    }
  }
  return best;
}

}  // namespace

Measurement::Measurement(const Problem& problem, const Tensor& got, std::span<const Expectation> expected,
                         const Tensor* scales)
    : problem_(problem), got_(got), scales_(scales), expected_(expected), is_wrong_(expected.size()) {
  for (int64_t i = 0; i < std::ssize(expected); ++i)
    is_wrong_[i] = !expected[i].set.contains(got.format(), got.code(i));
  const Axis& items = find_operation(problem.op).signature.tensor("out").axes.front();
  areas_ = areas_around(got.spec(), is_wrong_, items.name == "H" ? "heads" : "batch items");
}

std::vector<const Area*> Measurement::regular_areas() const {
  std::vector<const Area*> areas;
  for (const Area& area : areas_) {
    if (!area.is_whole() && area.is_regular) areas.push_back(&area);
  }
  return areas;
}

void Measurement::fit_accounts() {
  if (std::exchange(is_fitted_, true) || problem_.is_stochastic()) return;
  for (const Area& area : areas_) {
    const Errors errors(problem_, got_, expected_, area);
    if (!exceeds_rounding(errors.points)) continue;
    Accounts accounts;
    for (Fitter* fit : {fit_lines, fit_moves, fit_matmul, fit_attention, fit_quantize}) fit(errors, accounts);
    // An irregular area is the wrong outputs themselves, of which a true thing is not yet their cause.
    if (area.is_regular && accounts_for_wrong_outputs(errors, is_wrong_)) {
      is_structured_ = is_structured_ || std::ranges::any_of(accounts, [](const Account& each) {
                         return !each.is_general && each.share >= kStructured;
                       });
      const Accounts fitting = best_of(accounts, kNamed);
      // A smaller area may have a plainer account than a general one.
      const bool is_plain = !fitting.empty() && !fitting.front().is_general;
      if (is_plain || named_.empty()) named_ = fitting;
      if (is_plain) return;
    }
    // What a general account explains in part, it may do by its freedom alone.
    std::erase_if(accounts, [](const Account& each) { return each.is_general && each.share < kNamed; });
    for (const Account& each : best_of(accounts, kReported)) {
      if (!best_ || each.share > best_->share + kAsGood) best_ = each;
    }
  }
}

std::vector<Cause> Measurement::causes() {
  fit_accounts();
  std::vector<Cause> causes;
  causes.reserve(named_.size());
  for (const Account& each : named_)
    causes.push_back({.id = each.id, .text = each.text, .share = each.share, .values = each.values});
  return causes;
}

bool Measurement::has_structure() {
  fit_accounts();
  return !named_.empty() || is_structured_;
}

bool Measurement::is_zeros() {
  fit_accounts();
  return std::ranges::count(named_, "zeros", &Account::id) > 0;
}

void Measurement::add_facts(Cause& cause) const {
  const std::vector<const Area*> regular = regular_areas();
  // A second product of ranges only leaves out what is right by chance.
  const Area& area =
      regular.empty() ? areas_.front() : *(regular.back()->is_tiles ? regular.back() : regular.front());
  const ErrorFacts found = facts_of(Errors(problem_, got_, expected_, area), is_wrong_, scales_);
  cause.facts = found.sentences;
  if (cause.id != "unknown") return;
  cause.group = found.kind;
  if (const auto wrong = std::count(is_wrong_.begin(), is_wrong_.end(), true);
      wrong > 0 && wrong < Errors::kLeastErring) {
    cause.text = kTooFew;
    return;
  }
  if (!best_) return;
  cause.facts.push_back(
      fmt::format("{:.0f}% of the error is as if {}", std::floor(100 * best_->share), best_->text));
  cause.share = best_->share;
  cause.values = best_->values;
}

}  // namespace fpconform
