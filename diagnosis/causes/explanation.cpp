#include "diagnosis/causes/explanation.h"

#include <fmt/format.h>

#include <cmath>

namespace fpconform {

std::vector<CauseId> ids_of(const Explanations& explanations) {
  std::vector<CauseId> ids;
  std::ranges::transform(explanations, std::back_inserter(ids), &Explanation::cause);
  return ids;
}

bool Assessment::has(CauseTraits traits) const {
  return std::ranges::any_of(fitting, [&](const Explanation& each) { return each.cause.has(traits); });
}

bool Assessment::predicts_outputs() const {
  return std::ranges::any_of(fitting,
                             [](const Explanation& each) { return !each.share && !each.cause.has(kBySize); });
}

Cause Assessment::for_report() const {
  Cause cause{.facts = facts};
  if (fitting.empty()) {
    cause.id = "unknown";
    cause.text = has_too_few_wrong ? "too few outputs are wrong to tell why"
                                   : "no known explanation reproduces these outputs";
    cause.group = error_kind;
    if (partial_fit) {
      cause.share = partial_fit->share;
      cause.values = partial_fit->values;
      cause.facts.push_back(fmt::format("{:.0f}% of the error is as if {}",
                                        std::floor(100 * cause.share.value_or(0)), partial_fit->text));
    }
  } else {
    cause.share = fitting.front().share;
    cause.values = fitting.front().values;
    cause.facts.insert(cause.facts.end(), elsewhere.begin(), elsewhere.end());
  }
  // The format of reports gives causes that fit equally well one id, "a|b".
  for (const Explanation& each : fitting) {
    const bool is_first = &each == &fitting.front();
    if (is_first || each.cause != fitting.front().cause)
      cause.id += fmt::format("{}{}", is_first ? "" : "|", each.cause.row().id);
    cause.text += (is_first ? "" : "; or, fitting as well: ") + each.text;
  }
  cause.text = said_within(place, cause.text);
  return cause;
}

std::optional<CauseId> evident_cause(const Verdict& verdict) {
  for (const CauseRow& row : causes::kTable) {
    const CauseId cause(row);
    if (row.symptom && verdict.shows(*row.symptom) && (verdict.wrong == 0 || !cause.has(kNeedsRightValues)))
      return cause;
  }
  return std::nullopt;
}

bool has_only_nans(const Verdict& verdict) {
  int64_t nans = 0;
  for (const auto& [symptoms, count] : verdict.findings)
    nans += symptoms.has(Symptom::unexpected_nan) ? count : 0;
  return nans >= verdict.strength.outputs;
}

std::string said_within(const std::string& place, const std::string& text) {
  return place.empty() ? text : fmt::format("within {}, {}", place, text);
}

}  // namespace fpconform
