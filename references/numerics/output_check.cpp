#include "references/numerics/output_check.h"

#include <fmt/format.h>

#include <cmath>

#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

constexpr size_t kMostRanges = 6;

// "3, 16-31 of 64"
std::string describe_positions(const std::vector<bool>& wrong) {
  std::vector<std::string> ranges;
  for (size_t first = 0; first < wrong.size(); ++first) {
    if (!wrong[first]) continue;
    size_t last = first;
    while (last + 1 < wrong.size() && wrong[last + 1]) ++last;
    ranges.push_back(first == last ? fmt::format("{}", first) : fmt::format("{}-{}", first, last));
    first = last;
  }
  if (ranges.size() <= kMostRanges) return fmt::format("{} of {}", join(ranges, ", "), wrong.size());
  ranges.erase(ranges.begin() + kMostRanges - 2, ranges.end() - 1);
  ranges.insert(ranges.end() - 1, "...");
  return fmt::format("{} ({} of {})", join(ranges, ", "), std::count(wrong.begin(), wrong.end(), true),
                     wrong.size());
}

std::string_view axis_name(size_t axis, size_t rank) {
  if (rank == 1) return "elements";
  if (axis + 1 == rank) return "columns";
  return axis + 2 == rank ? "rows" : "batch items";
}

// The allowed error is the bound, and that of one rounding on top of it.
size_t error_bin(double got, const Expectation& expected, const Encoding& encoding) {
  constexpr size_t kNotFinite = ErrorBins().size() - 1;
  const Format& format = *encoding.format;
  if (!std::isfinite(got) || std::isnan(expected.exact) || !expected.set.has_range()) return kNotFinite;
  const double exact = std::clamp(expected.exact, -max_value(format), max_value(format));
  const int exponent =
      exact == 0 ? format.min_exponent() : std::max(std::ilogb(exact), format.min_exponent());
  const double rounding =
      power_of_two(exponent - format.fraction_bits - (is_nearest(encoding.rounding) ? 1 : 0));
  const double ratio = std::fabs(got - exact) / (expected.bound + rounding);
  size_t bin = 0;
  while (bin + 1 < kNotFinite && ratio > power_of_two(static_cast<int>(bin))) ++bin;
  return bin;
}

}  // namespace

void WrongPlaces::add(const TensorSpec& spec, int64_t index) {
  if (along_.empty()) {
    for (const int64_t extent : spec.shape) along_.emplace_back(static_cast<size_t>(extent));
  }
  const Shape position = coordinates(spec.shape, index);
  for (size_t axis = 0; axis < position.size(); ++axis)
    along_[axis][static_cast<size_t>(position[axis])] = true;
}

std::vector<std::string> WrongPlaces::describe(const TensorSpec& spec) const {
  std::vector<std::string> lines;
  lines.reserve(along_.size());
  for (size_t axis = 0; axis < along_.size(); ++axis)
    lines.push_back(
        fmt::format("{} {} {}", spec.name, axis_name(axis, along_.size()), describe_positions(along_[axis])));
  return lines;
}

bool OutputCheck::passes_as_one(int64_t first, int64_t count, const Expectation& least,
                                const Expectation& most) {
  const Tensor& tensor = output_.tensor;
  if (least.set != most.set || output_.expectations != nullptr || !output_.unwritten.empty() ||
      !least.set.contains(*encoding_.format, tensor.code(first)))
    return false;
  const auto width = static_cast<size_t>(encoding_.format->bytes());
  const std::byte* const codes = &tensor.bytes()[static_cast<size_t>(first) * width];
  if (std::memcmp(codes, codes + width, static_cast<size_t>(count - 1) * width) != 0) return false;
  meter_.add(least);
  meter_.add(most, count - 1);
  return true;
}

Symptoms OutputCheck::symptoms(Code got, const Expectation& expected) const {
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
    if (!format.is_integer() && decode(format, got) == 0) {
      if (exact == 0 || set.has_zero(format)) found.add(Symptom::zero_sign);
      const bool subnormal = std::fabs(exact) < power_of_two(format.min_exponent());
      if (subnormal && !set.has_zero(format)) found.add(Symptom::flushed_to_zero);
    }
  }
  if (format.is_integer()) return found;
  // Only a format that f16 could stand in for, and only where that detour changes the value.
  const double through_f16 = round_to(exact, kF16);
  if (format.exponent_bits <= kF16.exponent_bits && format.bits() < kF16.bits() &&
      std::isfinite(through_f16) && through_f16 != exact &&
      accept_between(through_f16, through_f16, encoding_).contains(format, got)) {
    found.add(Symptom::rounded_through_f16);
  }
  return found;
}

void OutputCheck::mark(int64_t index, const Expectation& expected) {
  const Tensor& tensor = output_.tensor;
  const Format& format = *encoding_.format;
  if (!marks_) {
    marks_ = std::make_shared<WrongOutputs>(
        WrongOutputs{tensor.spec(), std::vector<bool>(static_cast<size_t>(tensor.size()))});
  }
  marks_->is_wrong[static_cast<size_t>(index)] = true;
  const bool has_value = output_.is_written(index) && format.is_valid(tensor.code(index));
  const double got = has_value ? tensor.value(index) : kNan;
  ++marks_->errors[error_bin(got, expected, encoding_)];
  if (const double error = std::fabs(got - expected.exact); std::isfinite(error)) {
    verdict_.largest_error = std::max(verdict_.largest_error, error);
    if (const double relative = error / std::fabs(expected.exact); std::isfinite(relative))
      verdict_.largest_relative_error = std::max(verdict_.largest_relative_error, relative);
  }
  const Code due = expected.set.has_range() ? code_at(format, expected.set.high) : format.nan_code();
  if (format.bytes() == 1) ++marks_->by_expected_code[due & 0xFF];
}

Mismatch* OutputCheck::reject(int64_t index, const Expectation& expected) {
  if (!output_.needs_only_first_wrong) mark(index, expected);
  wrong_places_.add(output_.tensor.spec(), index);

  const Symptoms found = output_.is_written(index) ? symptoms(output_.tensor.code(index), expected)
                                                   : Symptoms{Symptom::unwritten};
  ++verdict_.wrong;
  ++verdict_.findings[found];
  if (!verdict_.wants_example(found)) return nullptr;
  return &verdict_.mismatches.emplace_back(
      Mismatch{element_of(output_.tensor, index), expected.set, found, expected.exact, expected.bound});
}

Verdict OutputCheck::finish() {
  verdict_.where = wrong_places_.describe(output_.tensor.spec());
  verdict_.strength = meter_.strength();
  verdict_.first_wrong_tensor = std::move(marks_);
  return std::move(verdict_);
}

}  // namespace fpconform
