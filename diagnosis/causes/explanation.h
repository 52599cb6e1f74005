#pragma once

// What diagnosis concludes about one failure, before that is put into the words of a report.

#include <map>
#include <vector>

#include "diagnosis/causes/table.h"
#include "framework/result.h"

namespace fpconform {

// Fewer wrong outputs than this fit some cause by chance, since hundreds of variants are tried on them.
inline constexpr int64_t kLeastWrongOutputs = 8;

// One cause, with the particulars in which it fits one failure.
struct Explanation {
  CauseId cause;
  std::string text = std::string(cause.row().text);
  std::optional<double> share;           // A fit explains this much of the error: see Errors::share.
  std::map<std::string, double> values;  // These are the parameters of a fit.
  bool is_flexible = cause.has(kFlexible);
  // The outputs are zero, or nearly so. Many a fit describes such outputs, and they tell none of those apart.
  bool displaces_fits = false;
  // Many a known mistake gives these outputs on some data, so this fit is listed beside one that matches.
  bool ties_with_mistakes = false;
};

using Explanations = std::vector<Explanation>;

std::vector<CauseId> ids_of(const Explanations& explanations);

// All that is known about the cause of one failure.
struct Assessment {
  Explanations fitting;                    // These fit equally well.
  std::optional<Explanation> partial_fit;  // It is the best of those that explain too little to be named.
  std::vector<std::string> facts;          // They were measured, and hold whatever the cause is.
  std::vector<std::string> elsewhere;      // They say whether `fitting` also holds in other slices.
  std::string place;                       // It says which slice was examined, and is empty for the whole.
  std::string error_kind;                  // Unexplained failures of different kinds are separate findings.
  int64_t support = 0;                     // So many outputs bear on the cause. It is 0 for an observed one.
  bool has_too_few_wrong = false;

  // Returns true if some fitting cause has one of the traits.
  bool has(CauseTraits traits) const;
  // Returns true if a cause says what each output is, so that it can be tried on any other problem.
  bool predicts_outputs() const;
  bool is_unexplained() const { return fitting.empty() && !partial_fit; }

  Cause for_report() const;
};

// Returns the cause that the symptoms show by themselves, such as a crash.
std::optional<CauseId> evident_cause(const Verdict& verdict);

// Returns true if every output that was judged is a NaN that should not be one.
bool has_only_nans(const Verdict& verdict);

// Returns "within PLACE, TEXT", or the text alone if the place is empty.
std::string said_within(const std::string& place, const std::string& text);

}  // namespace fpconform
