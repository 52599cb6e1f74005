#include "engine/verify/traced_cause.h"

#include <fmt/format.h>

#include <cmath>

#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

constexpr int kMostTriedOverflows = 16;
// A value near the end of the range may overflow in only one order of a sum.
constexpr double kMostUnexplainedShare = 0.05;

// Counts the outputs that are further from a run's exact values than roundings to 16 bits could put them.
int64_t count_of_gross_errors(const Outputs& got, const NumberReference& reference,
                              const Declaration& declaration, NumberTrace& trace) {
  NumberRun run(got, declaration, 0, std::nullopt);
  run.follow_with(&trace);
  reference(run);
  int64_t count = 0;
  for (size_t output = 0; output < got.size(); ++output) {
    const Tensor& tensor = got[output].tensor;
    const std::vector<double>& exact = run.outputs()[output].exact;
    const Format& format = tensor.format();
    const double share = std::max(0x1p-6, format.is_integer() ? 0 : power_of_two(-format.fraction_bits));
    for (int64_t first = 0; first < tensor.size(); first += tensor.spec().columns()) {
      double largest = 0;
      for (int64_t i = first; i < first + tensor.spec().columns(); ++i)
        largest = std::max(largest, std::isfinite(exact[i]) ? std::fabs(exact[i]) : 0);
      for (int64_t i = first; i < first + tensor.spec().columns(); ++i) {
        const double due = decode(format, rounded_code(exact[i], {&format}));
        const bool are_lost_alike = !std::isfinite(due) && !std::isfinite(tensor.value(i));
        if (!are_lost_alike && !(std::fabs(tensor.value(i) - due) <= share * largest)) ++count;
      }
    }
  }
  return count;
}

}  // namespace

Cause cause_by_trace(const Outputs& got, const NumberReference& reference, const Declaration& declaration,
                     const NumberTrace& blank) {
  NumberTrace usual = blank;
  const auto wrong = static_cast<double>(count_of_gross_errors(got, reference, declaration, usual));
  // A sum overflows whenever one of its terms does, so it comes first among formulas that fit equally.
  std::multimap<std::pair<int64_t, bool>, std::string> fitting;
  int tried = 0;
  for (const TracedFormula& formula : usual.formulas()) {
    if (wrong == 0 || formula.largest <= max_value(kF16) || tried++ >= kMostTriedOverflows) continue;
    NumberTrace changed = blank;
    changed.overflow_in_f16(formula.key);
    const int64_t left = count_of_gross_errors(got, reference, declaration, changed);
    if (static_cast<double>(left) > kMostUnexplainedShare * wrong) continue;
    fitting.emplace(std::pair(left, !formula.text.starts_with("sum(")),
                    fmt::format("{}, which reaches {:.3g}", formula.text, formula.largest));
  }
  if (fitting.empty()) return {"unknown", "no known mistake explains the outputs"};
  Cause cause{"f16-overflow", fitting.begin()->second + ", overflows as if it were kept in f16"};
  fitting.erase(fitting.begin());
  for (const auto& [rank, other] : fitting) cause.facts.push_back("so might " + other);
  return cause;
}

}  // namespace fpconform
