#include "backends/faulty/survey/fault_table.h"

#include <fmt/format.h>

namespace fpconform {
namespace {

std::string_view mark(std::optional<bool> caught) {
  if (!caught) return "";
  return *caught ? "caught" : "-";
}

std::string cause_of(const FaultRow& row) {
  if (row.named_causes.empty()) return "-";
  return (row.has_wrong_cause() ? "WRONG: " : "") + join(row.named_causes, ", ");
}

}  // namespace

std::string fault_table(const std::vector<FaultRow>& rows) {
  constexpr const char* kLine = "{:<31} {:<9} {:<7} {:<7} {:<9} {:<22} {}\n";
  std::string text =
      fmt::format(kLine, "fault", "tier", "narrow", "normal", "integers", "named cause", "first caught by");
  std::vector<FaultRow> faults;
  std::string right_kernels;
  for (const FaultRow& row : rows) {
    if (!row.was_tried()) {
      text += fmt::format("{:<31} not tried: {}\n", row.name, row.why_untried);
      continue;
    }
    if (row.kind.empty()) {
      right_kernels += fmt::format("{:<31} {}\n", row.name,
                                   row.caught_by.empty() ? "passes" : "FAILS " + row.caught_by.front());
      continue;
    }
    faults.push_back(row);
    text +=
        fmt::format(kLine, row.name, row.tier ? name_of(*row.tier) : "SURVIVES", mark(row.caught_when_narrow),
                    mark(row.caught_by_tolerance), mark(row.caught_by_integers), cause_of(row),
                    row.caught_by.empty() ? "" : row.caught_by.front());
  }
  const auto count = [&](auto is) { return std::ranges::count_if(faults, is); };
  text += fmt::format(
      "\n{}{}Of {} faults tried, the suite caught {}, and its smoke tier {}. It named the planted cause of "
      "{}, and "
      "a wrong one of {}.\n"
      "With bf16 output and a 13-bit accumulator declared (narrow), it caught {} of {} matmul faults.\n",
      right_kernels, right_kernels.empty() ? "" : "\n", faults.size(),
      count([](const FaultRow& row) { return row.tier.has_value(); }),
      count([](const FaultRow& row) { return row.tier == Tier::smoke; }), count(&FaultRow::has_right_cause),
      count(&FaultRow::has_wrong_cause),
      count([](const FaultRow& row) { return row.caught_when_narrow.value_or(false); }),
      count([](const FaultRow& row) { return row.caught_when_narrow.has_value(); }));
  if (const auto tried = count([](const FaultRow& row) { return row.caught_by_tolerance.has_value(); });
      tried > 0) {
    text += fmt::format(
        "Of the {} that a tolerance applies to, its tightest that no right kernel fails caught {} on normal "
        "inputs and {} on "
        "small integers, and {} on either.\n",
        tried, count([](const FaultRow& row) { return row.caught_by_tolerance == true; }),
        count([](const FaultRow& row) { return row.caught_by_integers == true; }),
        count([](const FaultRow& row) {
          return row.caught_by_tolerance == true || row.caught_by_integers == true;
        }));
  }
  for (const FaultRow& row : rows) {
    for (const std::string& departure : row.departures)
      text += fmt::format("NOT AS RECORDED {}: {}\n", row.name, departure);
  }
  return text;
}

}  // namespace fpconform
