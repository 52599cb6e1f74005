#include "reports/coverage_text.h"

#include <fmt/format.h>

#include "reports/wording.h"

namespace fpconform {
namespace {

std::string hits_text(const Bin& bin) {
  if (bin.kind != BinKind::reachable) return fmt::format("({})", name_of(bin.kind));
  return bin.hits == 0 ? "EMPTY" : std::to_string(bin.hits);
}

}  // namespace

std::vector<CoverGroup> coverage_of(const RunReport& report, const std::string& backend) {
  std::vector<CoverGroup> groups;
  for (const Result& result : report.results) {
    if (result.backend != backend) continue;
    for (const CoverGroup& group : result.coverage) add_coverage(groups, group);
  }
  return groups;
}

BinCounts count_bins(const std::vector<CoverGroup>& groups) {
  BinCounts counts;
  for (const CoverGroup& group : groups) {
    for (const Bin& bin : group.bins) {
      switch (bin.kind) {
        case BinKind::unreachable: ++counts.unreachable; break;
        case BinKind::unjudged: ++counts.unjudged; break;
        case BinKind::reachable: ++(bin.is_empty() ? counts.empty : counts.hit);
      }
    }
  }
  return counts;
}

std::string coverage_headline(const std::vector<CoverGroup>& groups) {
  const BinCounts counts = count_bins(groups);
  if (counts.reachable() == 0) return "no bins were counted";
  return fmt::format("{} of {} reachable bins hit, {} empty; {} more are unreachable{}", counts.hit,
                     counts.reachable(), counts.empty, counts.unreachable,
                     counts.unjudged == 0 ? "" : fmt::format(", and {} unjudged", counts.unjudged));
}

std::vector<std::string> coverage_notes(const std::vector<CoverGroup>& groups, const BackendInfo& backend) {
  int64_t inputs = 0;
  int64_t examined = 0;
  bool has_steps = false;
  std::vector<std::string> uncounted;
  for (const CoverGroup& group : groups) {
    if (group.bins.empty()) {
      add_new(uncounted, {group.family});
      continue;
    }
    inputs += group.inputs;
    examined += group.examined;
    has_steps = has_steps ||
                std::ranges::any_of(group.bins, [](const Bin& bin) { return bin.name.starts_with("step."); });
  }
  std::vector<std::string> notes;
  if (examined < inputs)
    notes.push_back(
        fmt::format("Large problems were sampled, so the counts are those of {} of the {} inputs that ran.",
                    examined, inputs));
  if (has_steps && backend.declaration.sums != SumCheck::bit_exact)
    notes.emplace_back(
        "The corners of a step are those of the declared unit. Without --bit-exact, a sum that meets one is "
        "held to a bound, which a wrong treatment of that corner may stay within.");
  if (!uncounted.empty())
    notes.push_back(fmt::format("No corners are counted for {}.", printable(join(uncounted, ", "))));
  return notes;
}

std::string title_of(const CoverGroup& group) {
  return printable(group.family + (group.kernel.empty() ? "" : " on " + group.kernel));
}

std::string coverage_table(const std::vector<CoverGroup>& groups) {
  std::string text;
  for (const CoverGroup& group : groups) {
    if (group.bins.empty()) continue;
    text += fmt::format(
        "{}: {} inputs{}", title_of(group), group.inputs,
        group.examined < group.inputs ? fmt::format(", of which {} were examined", group.examined) : "");
    std::string point;
    for (const Bin& bin : group.bins) {
      const size_t dot = bin.name.find('.');
      const std::string of_bin = bin.name.substr(0, dot);
      text += of_bin == point ? ", " : fmt::format("\n  {:<9} ", printable(of_bin));
      text += printable(bin.name.substr(dot + 1)) + " " + hits_text(bin);
      point = of_bin;
    }
    text += "\n";
  }
  return text;
}

}  // namespace fpconform
