#include "references/check/output_check.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <deque>

#include "framework/parallel.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// The allowed error is the bound, and that of one rounding on top of it.
size_t error_bin(double got, const Expectation& expected, const Encoding& encoding, double largest) {
  constexpr size_t kNotFinite = ErrorBins().size() - 1;
  const Format& format = *encoding.format;
  if (!std::isfinite(got) || std::isnan(expected.exact) || !expected.set.has_range()) return kNotFinite;
  const double exact = std::clamp(expected.exact, -largest, largest);
  const int exponent = std::max(leading_bit(exact), format.min_exponent());
  const double rounding =
      power_of_two(exponent - format.fraction_bits - (is_nearest(encoding.rounding) ? 1 : 0));
  const double ratio = std::fabs(got - exact) / (expected.bound + rounding);
  if (!(ratio > 1)) return 0;
  // A power of two belongs to the bin below.
  return std::min<size_t>(leading_bit(ratio * (1 - 0x1p-53)) + 1, kNotFinite - 1);
}

}  // namespace

bool OutputCheck::has_same_codes(int64_t first, int64_t other_first, int64_t count) const {
  const int64_t width = encoding_.format->bytes();
  const std::byte* const codes = output_.tensor.bytes().data();
  return output_.unwritten.empty() && std::memcmp(codes + (first * width), codes + (other_first * width),
                                                  static_cast<size_t>(count * width)) == 0;
}

bool OutputCheck::passes_as_copy(int64_t first, int64_t first_of_earlier, int64_t count,
                                 const Strength& strength) {
  // An ignored output may have passed with a wrong code.
  if (has_failed() || options_.ignored != nullptr || !has_same_codes(first, first_of_earlier, count))
    return false;
  meter_.add(strength);
  return true;
}

bool OutputCheck::passes_as_one(int64_t first, int64_t count, const Expectation& least,
                                const Expectation& most) {
  if (least.set != most.set || !output_.is_in(least.set, first) ||
      !has_same_codes(first, first + 1, count - 1))
    return false;
  if (says_nothing(first, least)) {
    meter_.leave_out(least.unjudged, count);
  } else {
    meter_.add(least);
    meter_.add(most, count - 1);
  }
  return true;
}

bool OutputCheck::says_nothing(int64_t index, const Expectation& expected) const {
  if (expected.unjudged != Unjudged::if_nonfinite) return expected.unjudged != Unjudged::never;
  // Where the right value itself overflows, a code that is not finite needs no excuse.
  const Acceptance values{expected.set.low, expected.set.high};
  return values.has_range() && !is_in(values, index);
}

void OutputCheck::add_to_matrix(int64_t index, const Strength& counts) {
  if (matrices_.empty() || matrices_.back().first != index) matrices_.emplace_back(index, Strength{});
  matrices_.back().second.add(counts);
  in_all_matrices_.add(counts);
}

void OutputCheck::end_tile(int64_t matrix) {
  const Strength added = meter_.strength().since(in_all_matrices_);
  add_to_matrix(matrix, {added.outputs, added.pinned, added.nonzero, added.accept_zero});
}

Symptoms OutputCheck::symptoms(Code got, double value, const Expectation& expected) const {
  const Format& format = *encoding_.format;
  const Acceptance& set = expected.set;
  const double exact = expected.exact;
  Symptoms found{Symptom::wrong_value};
  if (!format.is_valid(got)) return found;

  if (format.is_nan(got)) {
    found.add(Symptom::unexpected_nan);
  } else if (!set.has_range()) {
    if (set.nan) found.add(Symptom::nan_lost);
  } else {
    const int64_t rank = rank_of(format, got);
    if (rank == set.low - 1 || rank == set.high + 1) found.add(Symptom::one_code_off);
    // Integers have neither signed zeros nor subnormals.
    if (!format.is_integer() && value == 0) {
      if (exact == 0 || set.has_zero(format)) found.add(Symptom::zero_sign);
      const bool subnormal = std::fabs(exact) < power_of_two(format.min_exponent());
      if (subnormal && !set.has_zero(format)) found.add(Symptom::flushed_to_zero);
    }
  }
  // Only a format that f16 could stand in for, and only where that detour changes the value.
  if (format.is_integer() || format.bits() >= kF16.bits() || format.fraction_bits >= kF16.fraction_bits ||
      format.least_exponent() <= kF16.least_exponent())
    return found;
  const double through_f16 = round_to(exact, kF16);
  if (std::isfinite(through_f16) && through_f16 != exact &&
      accept_between(through_f16, through_f16, encoding_).contains(format, got)) {
    found.add(Symptom::rounded_through_f16);
  }
  return found;
}

void OutputCheck::measure(double got, const Expectation& expected) {
  const Format& format = *encoding_.format;
  ++wrong_.errors[error_bin(got, expected, encoding_, largest_)];
  if (const double error = std::fabs(got - expected.exact); std::isfinite(error)) {
    verdict_.largest_error = std::max(verdict_.largest_error, error);
    if (const double relative = error / std::fabs(expected.exact); std::isfinite(relative))
      verdict_.largest_relative_error = std::max(verdict_.largest_relative_error, relative);
  }
  if (format.bytes() != 1) return;
  const Code due = expected.set.has_range() ? code_at(format, expected.set.high) : format.nan_code();
  ++wrong_.by_expected_code[due & 0xFF];
}

OutputCheck::Finding& OutputCheck::finding_of(Symptoms symptoms) {
  const auto known = std::ranges::find(findings_, symptoms, &Finding::symptoms);
  return known == findings_.end() ? findings_.emplace_back(Finding{symptoms}) : *known;
}

Marks& OutputCheck::marks() {
  std::call_once(whole_->has_marks_, [&] { whole_->wrong_.is_wrong = Marks(output_.tensor.size()); });
  return whole_->wrong_.is_wrong;
}

void OutputCheck::flush_marks() {
  if (pending_marks_ != 0) marks().add_word(pending_word_, std::exchange(pending_marks_, 0));
}

void OutputCheck::reject(int64_t index, const Expectation& expected) {
  const Format& format = *encoding_.format;
  const Code code = output_.tensor.code(index);
  const bool is_written = output_.is_written(index);
  const double value = is_written && format.is_valid(code) ? decode(format, code) : kNan;
  if (!options_.stops_at_first_wrong) {
    measure(value, expected);
    const int64_t word = index & -Marks::kWordBits;
    if (word != pending_word_) flush_marks();
    pending_word_ = word;
    pending_marks_ |= uint64_t{1} << (index - word);
  }
  const Symptoms found = is_written ? symptoms(code, value, expected) : Symptoms{Symptom::unwritten};
  ++verdict_.wrong;
  Finding& finding = finding_of(found);
  ++finding.count;
  finding.wants_example = finding.wants_example && verdict_.wants_example(found);
  if (!finding.wants_example) return;
  verdict_.mismatches.push_back(
      {element_of(output_.tensor, index), expected.set, found, expected.exact, expected.bound});
}

void OutputCheck::join(OutputCheck& part) {
  part.flush_marks();
  meter_.add(part.meter_.strength());
  for (const auto& [index, counts] : part.matrices_) add_to_matrix(index, counts);
  if (!part.has_failed()) return;
  verdict_.add(part.verdict_);
  wrong_.add_counts(part.wrong_);
  for (const Finding& finding : part.findings_) {
    Finding& total = finding_of(finding.symptoms);
    total.count += finding.count;
    total.wants_example = verdict_.wants_example(total.symptoms);
  }
}

void OutputCheck::in_parallel_parts(int64_t count,
                                    const std::function<void(int64_t, OutputCheck&)>& check_part) {
  if (count == 1) return check_part(0, *this);
  std::deque<OutputCheck> parts;
  for (int64_t i = 0; i < count; ++i) {
    // A part starts from what is known so far, so that it seeks no example and no caught error in vain.
    OutputCheck& part = parts.emplace_back(output_, encoding_, options_);
    part.whole_ = whole_;
    part.meter_.add({.caught_above = strength().caught_above, .caught_below = strength().caught_below});
    for (const Finding& finding : findings_)
      part.findings_.push_back({finding.symptoms, 0, finding.wants_example});
  }
  in_parallel(count, [&](int64_t i) { check_part(i, parts[i]); });
  for (OutputCheck& part : parts) join(part);
}

Verdict OutputCheck::finish(std::string_view matrix_noun) {
  flush_marks();
  for (const Finding& finding : findings_) {
    if (finding.count > 0) verdict_.findings[finding.symptoms] = finding.count;
  }
  verdict_.strength = meter_.strength();
  for (const auto& [index, counts] : matrices_) {
    if (matrices_.size() > 1 && WeakPart::applies_to(counts))
      verdict_.weak_parts.push_back({fmt::format("{} {}", matrix_noun, index), counts, index});
  }
  if (has_failed() && !options_.stops_at_first_wrong) {
    wrong_.spec = output_.tensor.spec();
    verdict_.where = wrong_.places();
    verdict_.first_wrong_tensor = std::make_shared<WrongOutputs>(std::move(wrong_));
  }
  return std::move(verdict_);
}

}  // namespace fpconform
