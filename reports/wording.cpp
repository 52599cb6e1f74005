#include "reports/wording.h"

#include <fmt/format.h>

#include <boost/locale/encoding_utf.hpp>
#include <cmath>
#include <set>

namespace fpconform {
namespace {

constexpr size_t kMostExamples = 3;

std::string line(std::string_view label, std::string_view text) {
  return fmt::format("{:<9} {}", label, printable(text));
}

std::string bit_fields(const Format& format, Code code) {
  std::string bits = fmt::format("{:0{}b}", code, format.bits());
  if (format.fraction_bits != 0) bits.insert(bits.size() - static_cast<size_t>(format.fraction_bits), 1, '.');
  if (format.sign_bits != 0) bits.insert(1, 1, '.');
  return bits;
}

void add_example(const Mismatch& mismatch, std::vector<std::string>& lines) {
  size_t width = mismatch.got.name.size();
  for (const Element& input : mismatch.inputs) width = std::max(width, input.name.size());
  const auto row = [&](std::string_view label, std::string_view name, const std::string& text) {
    lines.push_back(line(label, fmt::format("{:<{}}  {}", name, width, text)));
  };
  for (const Element& input : mismatch.inputs) {
    row(&input == mismatch.inputs.data() ? "input" : "", input.name, code_text(*input.format, input.code));
  }
  const bool exact_is_an_input =
      mismatch.inputs.size() == 1 &&
      decode(*mismatch.inputs[0].format, mismatch.inputs[0].code) == mismatch.exact;
  if (std::isfinite(mismatch.exact) && !exact_is_an_input) {
    row("exact", "",
        number_text(mismatch.exact) + (mismatch.bound == 0 ? "" : fmt::format(" +- {:.3g}", mismatch.bound)));
  }
  const Element& got = mismatch.got;
  row("expected", "", acceptance_text(*got.format, mismatch.expected));
  row("got", got.name,
      mismatch.symptoms.has(Symptom::unwritten) ? "never written" : code_text(*got.format, got.code));
}

// A hint is given only for what it fits: "252 of 254 wrong outputs ...".
void add_hints(const Verdict& verdict, std::vector<std::string>& lines) {
  constexpr std::array<std::pair<Symptom, std::string_view>, 7> kHints{{
      {Symptom::unwritten, "were never written"},
      {Symptom::rounded_through_f16, "are consistent with rounding through f16 first"},
      {Symptom::zero_sign, "are a zero of the wrong sign"},
      {Symptom::flushed_to_zero, "are subnormals flushed to zero"},
      {Symptom::nan_lost, "are a number where NaN is due"},
      {Symptom::unexpected_nan, "are NaN where a number is due"},
      {Symptom::one_code_off, "are one code off"},
  }};
  int64_t total = 0;
  std::map<Symptom, int64_t> counts;
  for (const auto& [symptoms, count] : verdict.findings) {
    if (symptoms.overlaps({Symptom::wrong_value, Symptom::unwritten})) total += count;
    // Each output counts under its most telling symptom alone.
    const auto* const first =
        std::ranges::find_if(kHints, [found = symptoms](const auto& hint) { return found.has(hint.first); });
    if (first != kHints.end()) counts[first->first] += count;
  }
  for (const auto& [symptom, text] : kHints) {
    if (!counts.contains(symptom)) continue;
    lines.push_back(line("hint", fmt::format("{} of {} wrong outputs {} ({})", counts[symptom], total, text,
                                             name_of(symptom))));
  }
}

void add_cause(const Result& result, std::vector<std::string>& lines) {
  const Cause& cause = result.cause;
  if (cause.id.empty()) return;
  lines.push_back(line("cause", fmt::format("{} [{}]", cause.text, cause.id)));
  if (cause.share && cause.id != "unknown")
    lines.push_back(
        line("", fmt::format("that explains {:g}% of the error", std::floor(1000 * *cause.share) / 10)));
  for (const std::string& fact : cause.facts)
    lines.push_back(line(&fact == cause.facts.data() ? "measured" : "", fact));
  for (const Onset& onset : result.onsets) {
    lines.push_back(
        line(&onset == result.onsets.data() ? "begins" : "",
             onset.passes < onset.fails
                 ? fmt::format("passes at {} = {}, fails at {}", onset.axis, onset.passes, onset.fails)
                 : fmt::format("fails at {} = {}, passes at {}", onset.axis, onset.fails, onset.passes)));
  }
}

std::string argument_text(const std::string& key, const std::string& value, Spelling spelling) {
  const bool has_short_form = key == "like" || key == "accumulator";
  switch (spelling) {
    case Spelling::python:
      return has_short_form ? fmt::format(R"({}="{}")", key, value)
                            : fmt::format(R"(declare={{"{}": "{}"}})", key, value);
    case Spelling::cpp:
      return fmt::format(R"({{"{}{}", "{}"}})", has_short_form ? "" : "declare.", key, value);
    default:
      return has_short_form ? fmt::format("--{} {}", key, value) : fmt::format("--declare {}={}", key, value);
  }
}

void add_advice(const Result& result, Spelling spelling, std::vector<std::string>& lines) {
  const std::vector<std::string> arguments = texts_of(result.passes_with, [&](const auto& entry) {
    return argument_text(entry.first, entry.second, spelling);
  });
  if (!arguments.empty())
    lines.push_back(line("advice", "if the kernel is meant to work that way, these outputs are right for " +
                                       join(arguments, " or ")));
  constexpr std::array kWorstCase{"--worst-case", "worst_case=True", R"({"worst_case", "true"})"};
  if (result.verdict.rests_on_sharp_tests())
    lines.push_back(
        line("advice", fmt::format("{} judges by the proven bound alone, and so would hide this error",
                                   kWorstCase[static_cast<size_t>(spelling)])));
}

}  // namespace

std::string printable(std::string_view text) {
  if (std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; }))
    return std::string(text);
  std::u32string shown;
  for (const char32_t letter :
       boost::locale::conv::utf_to_utf<char32_t>(text.data(), text.data() + text.size())) {
    const bool control =
        letter < 0x20 || (letter >= 0x7F && letter < 0xA0) || letter == 0xFFFE || letter == 0xFFFF;
    // These would break a line, or show the rest of it backwards.
    const bool reorders = (letter >= 0x2028 && letter <= 0x202E) || (letter >= 0x2066 && letter <= 0x2069);
    if (!control && !reorders) {
      shown += letter;
    } else if (letter == '\n' || letter == '\t') {
      shown += U' ';
    } else {
      const std::string escape =
          fmt::format("\\{}{:02x}", letter > 0xFF ? 'u' : 'x', static_cast<uint32_t>(letter));
      shown.append(escape.begin(), escape.end());
    }
  }
  return boost::locale::conv::utf_to_utf<char>(shown);
}

std::string hex_code(const Format& format, Code code) {
  return fmt::format("0x{:0{}x}", code, 2 * format.bytes());
}

std::string number_text(double value) { return std::isnan(value) ? "nan" : fmt::format("{}", value); }

std::string code_text(const Format& format, Code code) {
  if (!format.is_valid(code)) return fmt::format("{}  not a code of {}", hex_code(format, code), format.name);
  const double value = decode(format, code);
  if (format.kind != FormatKind::floating)
    return fmt::format("{}  {}", hex_code(format, code), number_text(value));
  if (format.bits() < 32)
    return fmt::format("{}  {}  {}", hex_code(format, code), bit_fields(format, code), number_text(value));
  if (!std::isfinite(value) || value == 0)
    return fmt::format("{}  {}", hex_code(format, code), number_text(value));
  return fmt::format("{}  {:a}  {}", hex_code(format, code), value, static_cast<float>(value));
}

std::string acceptance_text(const Format& format, const Acceptance& set) {
  std::vector<std::string> parts;
  if (set.has_range()) {
    parts.push_back(code_text(format, code_at(format, set.low)));
    if (set.high != set.low) parts.back() += "  to  " + code_text(format, code_at(format, set.high));
  }
  if (set.also != Acceptance::kFar) parts.push_back(code_text(format, code_at(format, set.also)));
  if (set.ends != Acceptance::kFar)
    parts.push_back("+-" + number_text(decode(format, static_cast<Code>(set.ends))));
  if (set.nan) parts.emplace_back("NaN");
  return join(parts, ", or ");
}

Standing standing_of(const Result& result) {
  return {result.status, result.status == Status::unsupported ? result.lacks : Lack::unsaid};
}

std::string_view label_of(Standing standing) {
  if (standing.second == Lack::unsaid) return name_of(standing.first);
  return standing.second == Lack::hardware ? "not-on-chip" : "no-kernel";
}

std::vector<Standing> standings_in(const RunReport& report) {
  std::set<Standing> found{{Status::pass, Lack::unsaid}, {Status::fail, Lack::unsaid}};
  for (const Result& result : report.results) found.insert(standing_of(result));
  return {found.begin(), found.end()};
}

std::string probe_row_text(const ProbeRow& row) {
  return printable(fmt::format("{}: measured {}, declared {}", row.question, or_none(row.measured),
                               or_none(row.declared)));
}

std::string headline(const Result& result) {
  if (!result.reason.empty()) return printable(result.reason);
  const Verdict& verdict = result.verdict;
  if (verdict.wrong > 0) return fmt::format("{} of {} differ", verdict.wrong, verdict.strength.outputs);
  const bool wrote_elsewhere = std::ranges::any_of(verdict.findings, [](const auto& finding) {
    return finding.first.overlaps({Symptom::out_of_bounds_write, Symptom::input_changed});
  });
  if (wrote_elsewhere) return "the values are right, but other memory was changed";
  if (verdict.shows(Symptom::wrong_flags)) return "the values are right, but their exception flags are not";
  if (verdict.shows(Symptom::sharp))
    return "within the proven bound, but beyond what the declared arithmetic loses here";
  if (verdict.shows(Symptom::too_weak)) return "nothing wrong was seen, but too little could have been";
  if (verdict.failed()) return "each value is right, but together they are not";
  if (result.status == Status::weak) return verdict.weakness();
  return strength_text(verdict.strength);
}

std::string launches_text(const Launches& launches) {
  return fmt::format("{} of {} launches differ: {}", launches.differing, launches.count,
                     printable(launches.first_difference));
}

std::vector<std::string> explanation(const Result& result, Spelling spelling) {
  const Verdict& verdict = result.verdict;
  std::vector<std::string> lines;
  if (verdict.largest_error > 0) {
    lines.push_back(
        line("largest", fmt::format("absolute error {:.3g}", verdict.largest_error) +
                            (verdict.largest_relative_error > 0
                                 ? fmt::format(", relative error {:.3g}", verdict.largest_relative_error)
                                 : "")));
  }
  add_cause(result, lines);
  std::set<Symptoms> shown;
  for (const Mismatch& mismatch : verdict.mismatches) {
    if (shown.size() < kMostExamples && shown.insert(mismatch.symptoms).second) add_example(mismatch, lines);
  }
  if (!verdict.where.empty()) lines.push_back(line("where", join(verdict.where, "; ")));
  add_hints(verdict, lines);
  if (result.launches.differing > 0) lines.push_back(line("varies", launches_text(result.launches)));
  for (const std::string& note : verdict.notes) lines.push_back(line("note", note));
  add_advice(result, spelling, lines);
  if (!result.assumptions.empty()) lines.push_back(line("read as", join(result.assumptions, "; ")));
  std::vector<std::string> others = result.implementations;
  std::erase_if(others,
                [&](const std::string& name) { return contains(result.failed_implementations, name); });
  if (!result.failed_implementations.empty()) {
    lines.push_back(line("kernel", join(result.failed_implementations, ", ")));
    if (!others.empty()) lines.push_back(line("but not", join(others, ", ")));
  } else if (!others.empty()) {
    lines.push_back(line("kernel", join(others, ", ")));
  }
  for (const std::string& keys : result.kernel_declarations) lines.push_back(line("declares", keys));
  if (verdict.failed() && !result.hunts.empty()) lines.push_back(line("case for", result.hunts));
  if (!result.rerun.empty()) lines.push_back(line("rerun", result.rerun));
  if (const std::optional<Reproducer>& least = result.reproducer) {
    lines.push_back(
        line("smallest",
             least->shapes +
                 (least->terms == 0 ? "" : fmt::format(", with {} non-zero K position(s)", least->terms))));
    if (least->example.got.format != nullptr) add_example(least->example, lines);
    if (!least->replay.empty()) lines.push_back(line("replay", least->replay));
  }
  return lines;
}

std::vector<std::vector<const Result*>> findings_of(const RunReport& report) {
  std::vector<std::vector<const Result*>> findings;
  std::map<std::string, size_t> index;
  for (const Result& result : report.results) {
    if (!fails_run(result.status)) continue;
    const std::string key = result.cause.id.empty() ? fmt::format("{} {} {}", result.backend,
                                                                  name_of(result.status), result.reason)
                                                    : result.finding_key();
    const auto [place, added] = index.try_emplace(key, findings.size());
    std::vector<const Result*>& finding = added ? findings.emplace_back() : findings[place->second];
    finding.insert(result.reproducer || !result.onsets.empty() ? finding.begin() : finding.end(), &result);
  }
  std::ranges::stable_sort(findings, std::greater(), [](const auto& finding) { return finding.size(); });
  std::ranges::stable_partition(findings,
                                [](const auto& finding) { return finding[0]->cause.id != "unexamined"; });
  return findings;
}

std::string full_text(const Result& result, Spelling spelling) {
  std::string text =
      fmt::format("{} {}   {}", name_of(result.status), printable(result.id), headline(result));
  for (const std::string& detail : explanation(result, spelling)) text += "\n  " + detail;
  return text;
}

double pinned_percent(const Strength& strength) {
  const int64_t per_mille = strength.outputs == 0 ? 0 : 1000 * strength.pinned / strength.outputs;
  return static_cast<double>(per_mille) / 10;
}

std::string strength_text(const Strength& strength) {
  std::string text = fmt::format("{} outputs, {:g}% pinned", strength.outputs, pinned_percent(strength));
  if (std::isfinite(strength.caught_error()))
    text += fmt::format(", catches a relative error above {:.2g}", strength.caught_error());
  if (strength.unjudged > 0) text += fmt::format("; {} more were not judged", strength.unjudged);
  return text;
}

std::string run_failures_text(const RunReport& report) {
  std::string text;
  for (const std::string& fault : report.faults) text += "backend " + printable(fault) + "\n";
  for (const BackendInfo& backend : report.backends) {
    for (const ProbeRow& row : backend.probed) {
      if (row.agreement == Agreement::differs)
        text += fmt::format("{} differs from its declaration in {}\n", printable(backend.name),
                            probe_row_text(row));
    }
  }
  for (const std::string& unmet : report.unmet_requirements)
    text += "required target " + printable(unmet) + "\n";
  return text;
}

std::string_view outcome_text(ExitCode code) {
  switch (code) {
    case ExitCode::passed: return "PASSED";
    case ExitCode::target_unmet: return "REQUIRED TARGET NOT MET";
    case ExitCode::nothing_judged: return "NOTHING JUDGED";
    case ExitCode::usage: return "NOT ALL FILES COULD BE READ";
    case ExitCode::interrupted: return "INCOMPLETE";
    default: return "FAILED";
  }
}

}  // namespace fpconform
