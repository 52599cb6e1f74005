#include "references/replay/number_steps.h"

#include <fmt/format.h>

#include <atomic>
#include <cmath>

#include "framework/accumulator.h"
#include "framework/error.h"
#include "framework/keys/elementwise.h"
#include "framework/keys/matmul.h"
#include "framework/tensor.h"
#include "references/numerics/rounding.h"
#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

// The high bits of an id name the run that made the number.
constexpr int kBitsOfIdInRun = 40;
// This is prime, so that numbers whose ids are evenly spaced take different places.
constexpr size_t kRememberedNumbers = 8191;
// A variance may be taken in one pass, until that has a deviation of this share of it.
constexpr double kMostLossOfOnePass = 0x1p-8;
// A sum of so many terms is more likely a reduction than a formula.
constexpr int64_t kTermsOfReduction = 4;
// One sum is too few to tell what a unit loses, so one operand is also rotated against the other.
constexpr int64_t kRotationsOnUnit = 8;
// A running sum of terms with random signs is seldom above so many times their norm.
constexpr double kPeakOfRandomSigns = 2.5;

uint64_t first_id_of_new_run() {
  static std::atomic<uint64_t> runs = 0;
  return ((runs++ % 0xFFFFFF) + 1) << kBitsOfIdInRun;
}

OpenSum as_sum(const ReplayedNumber& number) {
  return number.sum.terms > 0 ? number.sum : OpenSum::of_term(number.exact);
}

bool is_plain_zero(const ReplayedNumber& number) { return number.id == 0 && number.exact == 0; }

bool is_always(const Replays& replays, double value) {
  return std::ranges::all_of(replays, [=](double each) { return each == value; });
}

}  // namespace

void check_optional_rounding(const Format& format) {
  if (format.is_signed_float() && format.bits() >= 16) return;
  throw UsageError(fmt::format(
      "may_round takes a float of 16 bits or more: a rounding to {} is part of the meaning, so use cast",
      format.name));
}

NumberSteps::NumberSteps(const Declaration& declaration, int first_replay)
    : declaration_(declaration),
      intermediate_(declaration.elementwise->intermediate),
      first_replay_(first_replay),
      first_id_(first_id_of_new_run()),
      last_id_(first_id_),
      remembered_(kRememberedNumbers) {
  for (int i = 0; i < kReplaysOfRound; ++i) errors_.emplace_back(declaration, first_replay + i);
}

void NumberSteps::check(const ReplayedNumber& number) {
  if (number.id == 0) {
    has_read_nan_ = has_read_nan_ || std::isnan(number.exact);
  } else if ((number.id ^ first_id_) >> kBitsOfIdInRun != 0) {
    throw UsageError(
        "the reference uses a Real that an earlier run of it computed: it runs several times, so it must "
        "start from plain numbers each time");
  }
}

ReplayedNumber NumberSteps::result_of(NumberTag tag, const ReplayedNumber& a, const ReplayedNumber& b,
                                      uint32_t function) {
  check(a);
  check(b);
  // The step of a sum must not depend on its count of terms, so the running sum's own step is left out.
  const uint64_t first = tag == NumberTag::sum && a.sum.terms > 1 ? 0 : a.step;
  const uint64_t key = ((first << 32) | b.step) + (0x9E3779B9U * (static_cast<uint64_t>(tag) + function));
  const bool has_fraction = a.has_fraction || b.has_fraction;
  return {.id = ++last_id_,
          .step = static_cast<uint32_t>(scrambled(key)),
          .is_smooth = has_fraction,
          .has_fraction = has_fraction};
}

void NumberSteps::note_result(const ReplayedNumber& result, const ReplayedNumber& a,
                              const ReplayedNumber& b) {
  can_err_ = can_err_ || result.is_smooth;
  if (std::isnan(result.exact) && !std::isnan(a.exact) && !std::isnan(b.exact)) has_made_nan_ = true;
}

void NumberSteps::round(Replays& replays, StepKind kind, const Format& format, uint32_t step,
                        const SumLoss& loss) const {
  for (size_t i = 0; i < replays.size(); ++i) errors_[i].round({&replays[i], 1}, kind, format, step, loss);
}

// The terms are gone by now, so a few equal ones with the same norm stand for them. Equal sums err equally.
void NumberSteps::add_spread(ReplayedNumber& sum, double norm, double spread) const {
  if (!std::isfinite(norm * spread)) return;
  const uint64_t key = scrambled(std::bit_cast<uint64_t>(norm)) ^ std::bit_cast<uint64_t>(sum.exact);
  const uint64_t step_of_values = scrambled(key + sum.step);
  for (size_t i = 0; i < errors_.size(); ++i) {
    std::array<double, 4> factors{};
    errors_[i].weigh_terms(factors, {.spread = spread}, step_of_values);
    double share = errors_[i].error_of_term(sum.step);
    for (const double factor : factors) share += (factor - 1) / 2;
    sum.replays[i] += norm * share;
  }
}

// What a running sum has lost on its way up stays lost when other terms cancel it.
void NumberSteps::add_cancelled_drift(ReplayedNumber& sum, double peak, double drift) const {
  const double lost = (peak - std::fabs(sum.exact)) * drift;
  if (!(lost > 0) || std::isinf(lost)) return;
  for (size_t i = 0; i < errors_.size(); ++i)
    sum.replays[i] += std::copysign(lost, sum.exact) * errors_[i].draw(sum.step);
}

// No term of a plain loop is kept, so this is the loss of equal terms, which lose the most.
const SumLoss& NumberSteps::loss_of_sum(int64_t terms) {
  // A running sum may be read after each term, so similar counts share one answer.
  terms = round_up(terms, std::max<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(terms)) / 16, 1));
  const auto [known, is_new] = losses_.try_emplace(terms);
  SumLoss& loss = known->second;
  if (!is_new) return loss;
  const SumArithmetic sums = SumArithmetic::of_reduction(declaration_);
  const std::vector<double> equal(static_cast<size_t>(std::min<int64_t>(terms, 1 << 20)), 0.7);
  const std::array losses{sums.loss(terms, {}, {}), sums.loss(std::ssize(equal), equal, {}),
                          loss_of_additions(std::min(terms, kTermsOfReduction), *intermediate_)};
  for (const SumLoss& each : losses) {
    loss = {std::max(loss.spread, each.spread), std::max(loss.scatter, each.scatter),
            std::max(loss.drift, each.drift)};
  }
  return loss;
}

Replays NumberSteps::with_errors(const ReplayedNumber& number) {
  ReplayedNumber erring = number;
  const OpenSum& sum = number.sum;
  SumLoss loss;
  if (sum.terms > 1 && number.has_fraction) {
    loss = loss_of_sum(sum.terms);
    add_spread(erring, std::sqrt(sum.squares), loss.spread);
    add_cancelled_drift(erring, sum.peak_in_any_order(), loss.drift);
    const double of_one_pass = std::min(sum.cancelled * 2 * loss_of_additions(sum.terms + 16, kF32).scatter,
                                        std::fabs(number.exact) * kMostLossOfOnePass);
    for (size_t i = 0; i < errors_.size() && of_one_pass > 0; ++i)
      erring.replays[i] += of_one_pass * errors_[i].draw(~number.step);
  }
  const StepKind kind = sum.terms > 0 && number.has_fraction ? StepKind::arithmetic : StepKind::copy;
  round(erring.replays, kind, number.format != nullptr ? *number.format : kF32, number.step, loss);
  return erring.replays;
}

Replays NumberSteps::replays_of(const ReplayedNumber& number) {
  check(number);
  if (number.sum.terms == 0 && number.format == nullptr) return number.replays;
  Remembered& place = remembered_[number.id % kRememberedNumbers];
  if (place.id != number.id) place = {number.id, with_errors(number)};
  return place.replays;
}

Replays NumberSteps::replays_before(const Format& output, ReplayedNumber number) {
  check(number);
  if (number.format == &output) number.format = nullptr;
  // Whole numbers that go to an integer output were computed in integers.
  if (output.is_integer() && !number.has_fraction) number.sum = {};
  return number.sum.terms == 0 && number.format == nullptr ? number.replays : with_errors(number);
}

ReplayedNumber NumberSteps::closed(const ReplayedNumber& number) {
  ReplayedNumber result = number;
  result.replays = replays_of(number);
  result.sum = {};
  result.format = nullptr;
  return result;
}

// The loss of a sum covers the rounding of its products to f32, but not to anything narrower.
bool NumberSteps::must_close(const ReplayedNumber& term) const {
  return term.format != nullptr || (term.sum.terms == 1 && intermediate_ != &kF32);
}

ReplayedNumber NumberSteps::add(const ReplayedNumber& a, const ReplayedNumber& b, double sign) {
  if (!must_close(a) && !must_close(b)) return add_terms(a, b, sign);
  return add_terms(must_close(a) ? closed(a) : a, must_close(b) ? closed(b) : b, sign);
}

ReplayedNumber NumberSteps::add_terms(const ReplayedNumber& a, const ReplayedNumber& b, double sign) {
  ReplayedNumber result = result_of(NumberTag::sum, a, b);
  if (is_plain_zero(b)) return a;
  if (is_plain_zero(a) && sign > 0) return b;
  result.exact = a.exact + (sign * b.exact);
  for (size_t i = 0; i < result.replays.size(); ++i) result.replays[i] = a.replays[i] + (sign * b.replays[i]);
  const OpenSum left = as_sum(a);
  const OpenSum right = as_sum(b);
  result.sum = left.joined(right, sign, result.exact);
  // A sum that is added to itself counts its terms twice, but no kernel makes more additions than were made.
  result.sum.terms = std::min(result.sum.terms, static_cast<int64_t>(last_id_ - first_id_) + 1);
  if (sign < 0 && b.is_mean) {
    result.sum.mean = b.exact;
  } else {
    result.sum.cancelled = left.cancelled + right.cancelled;
    result.is_mean = result.sum.terms >= kTermsOfReduction;
  }
  note_result(result, a, b);
  return result;
}

ReplayedNumber NumberSteps::multiply(const ReplayedNumber& a, const ReplayedNumber& b) {
  ReplayedNumber result = result_of(NumberTag::product, a, b);
  const Replays left = replays_of(a);
  const Replays right = replays_of(b);
  result.exact = a.exact * b.exact;
  for (size_t i = 0; i < left.size(); ++i) result.replays[i] = left[i] * right[i];
  result.sum = as_sum(result);
  if (a.exact == b.exact) result.sum.cancelled = a.sum.mean * b.sum.mean;
  result.is_mean = (a.is_mean && b.id == 0) || (b.is_mean && a.id == 0);
  note_result(result, a, b);
  return result;
}

ReplayedNumber NumberSteps::divide(const ReplayedNumber& a, const ReplayedNumber& b) {
  int exponent = 0;
  const bool is_shift = std::fabs(std::frexp(b.exact, &exponent)) == 0.5 && is_always(replays_of(b), b.exact);
  ReplayedNumber result =
      apply([](double x, double y) { return x / y; }, is_shift ? StepKind::arithmetic : StepKind::quotient,
            static_cast<uint32_t>(NumberTag::quotient), a, b);
  result.is_mean = a.is_mean && b.id == 0;
  return result;
}

ReplayedNumber NumberSteps::apply(PlainFunction function, StepKind kind, uint32_t tag,
                                  const ReplayedNumber& a, const ReplayedNumber& b) {
  ReplayedNumber result = result_of(NumberTag::first_function, a, b, tag);
  Replays left = replays_of(a);
  const Replays right = replays_of(b);
  // A kernel may scale a function's argument, as for exp2, and the function magnifies that error.
  const bool is_function = kind == StepKind::function || kind == StepKind::function_with_floor ||
                           kind == StepKind::function_through_zero;
  if (is_function && !a.is_smooth && a.has_fraction) round(left, StepKind::quotient, kF32, ~result.step);
  result.exact = function(a.exact, b.exact);
  if (kind == StepKind::function && result.exact == 0 && a.exact != 0 && std::isfinite(a.exact))
    has_underflowed_ = true;
  for (size_t i = 0; i < left.size(); ++i) result.replays[i] = function(left[i], right[i]);
  if (kind == StepKind::copy) {
    result.is_smooth = a.is_smooth || b.is_smooth;
    if (a.id == 0 && b.id == 0) result.id = 0;
  } else {
    result.is_smooth = result.has_fraction = true;
    round(result.replays, kind, kF32, result.step);
  }
  note_result(result, a, b);
  return result;
}

ReplayedNumber NumberSteps::may_round(const ReplayedNumber& a, const Format& format) {
  check(a);
  check_optional_rounding(format);
  if (a.format == &format || (a.id == 0 && round_to(a.exact, format) == a.exact)) return a;
  ReplayedNumber result = a.format != nullptr ? closed(a) : a;
  result.id = ++last_id_;
  result.format = &format;
  result.is_smooth = can_err_ = true;
  return result;
}

NumberSteps::Operand NumberSteps::operand_of(std::span<const ReplayedNumber> numbers, const Format& format,
                                             uint32_t step) {
  const size_t count = numbers.size();
  Operand operand{std::vector<double>(count), std::vector<double>(count * errors_.size())};
  for (size_t k = 0; k < count; ++k) {
    const Replays replays = replays_of(numbers[k]);
    operand.exact[k] = numbers[k].exact;
    operand.is_whole = operand.is_whole && !numbers[k].has_fraction;
    for (size_t i = 0; i < replays.size(); ++i) operand.replays[(i * count) + k] = replays[i];
  }
  const Format& declared = *declaration_.matmul->operands;
  const Format& own = format.is_signed_float() && format.bits() >= 16 ? format : kF32;
  const Format& narrow = declared.fraction_bits < own.fraction_bits ? declared : own;
  if (&narrow == &kF32) return operand;
  operand.is_whole = false;
  for (size_t i = 0; i < errors_.size(); ++i)
    errors_[i].round(std::span(operand.replays).subspan(i * count, count), StepKind::operand, narrow, step);
  return operand;
}

SumLoss NumberSteps::loss_of_dot(const Operand& a, const Format& format_a, const Operand& b,
                                 const Format& format_b) {
  const std::pair formats{&format_a, &format_b};
  if (!units_.contains(formats))
    units_.emplace(formats, SumArithmetic::of_product(declaration_, format_a, format_b));
  const SumArithmetic& unit = units_.at(formats);
  const int64_t terms = std::ssize(a.exact);
  if (!unit.needs_sample(terms)) return unit.loss(terms, {}, {});
  const int64_t rotations = *declaration_.accumulator == Accumulator{} ? 1 : kRotationsOnUnit;
  std::vector<double> rows;
  for (int64_t i = 0; i < std::min(rotations, terms); ++i)
    std::ranges::rotate_copy(b.exact, b.exact.begin() + i, std::back_inserter(rows));
  return unit.loss(terms, a.exact, rows);
}

ReplayedNumber NumberSteps::dot(std::span<const ReplayedNumber> a, const Format& format_a,
                                std::span<const ReplayedNumber> b, const Format& format_b) {
  if (a.size() != b.size())
    throw UsageError(fmt::format("the operands of dot have {} and {} elements", a.size(), b.size()));
  if (a.empty()) return {};
  ReplayedNumber result = result_of(NumberTag::dot, a.back(), b.back());
  const Operand left = operand_of(a, format_a, result.step + 1);
  const Operand right = operand_of(b, format_b, result.step + 2);
  const int64_t terms = std::ssize(a);
  const auto sum_of = [=](const double* x, const double* y) {
    return sum_in_lanes(terms, [=](int64_t k) { return x[k] * y[k]; });
  };
  result.exact = sum_of(left.exact.data(), right.exact.data());
  for (size_t i = 0; i < errors_.size(); ++i)
    result.replays[i] = sum_of(&left.replays[i * a.size()], &right.replays[i * a.size()]);
  result.is_smooth = result.has_fraction = !left.is_whole || !right.is_whole;
  if (!result.is_smooth) {
    result.sum = as_sum(result);
    return result;
  }
  can_err_ = has_used_unit_ = true;
  OpenSum sum = OpenSum::of_term(0);
  double total = 0;
  for (int64_t k = 0; k < terms; ++k) {
    total += left.exact[k] * right.exact[k];
    sum = sum.joined(OpenSum::of_term(left.exact[k] * right.exact[k]), 1, total);
  }
  const SumLoss loss = loss_of_dot(left, format_a, right, format_b);
  const double norm = std::sqrt(sum.squares);
  add_spread(result, norm, loss.spread);
  // The measured loss covers the running sums that random signs give.
  if (const double peak = sum.peak_in_any_order(); peak > kPeakOfRandomSigns * norm)
    add_cancelled_drift(result, peak, loss_of_additions(terms, kF32).drift);
  round(result.replays, StepKind::arithmetic, kF32, result.step, loss);
  return result;
}

}  // namespace fpconform
