#include "references/replay/number_trial.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "framework/error.h"

namespace fpconform {
namespace {

constexpr int kMostTurns = 96;
// A flip that a right kernel made is found in about one turn of five.
constexpr int kMostTurnsInVain = 40;

}  // namespace

void NumberRun::add_output(std::span<const ReplayedNumber> numbers) {
  if (outputs_.size() == got_.size())
    throw UsageError(fmt::format("the reference returns more outputs than the kernel's {}", got_.size()));
  const TensorSpec& spec = got_[outputs_.size()].tensor.spec();
  if (std::ssize(numbers) != spec.size()) {
    throw UsageError(fmt::format("the reference returns {} values for {}, which has {}", numbers.size(),
                                 spec.name, spec.size()));
  }
  Values values{std::vector<double>(numbers.size()), std::vector<double>(numbers.size() * kReplaysOfRound)};
  for (size_t k = 0; k < numbers.size(); ++k) {
    const Replays replays = steps_.replays_before(*spec.format, numbers[k]);
    values.exact[k] = numbers[k].exact;
    values.is_smooth = values.is_smooth || numbers[k].is_smooth;
    values.varies = values.varies || largest_error(replays, numbers[k].exact) > 0;
    for (size_t i = 0; i < replays.size(); ++i) values.replays[(i * numbers.size()) + k] = replays[i];
  }
  outputs_.push_back(std::move(values));
}

const std::vector<NumberRun::Values>& NumberRun::outputs() const {
  if (outputs_.size() != got_.size()) {
    throw UsageError(
        fmt::format("the kernel has {} outputs, and the reference returns {}", got_.size(), outputs_.size()));
  }
  return outputs_;
}

NumberTrial::NumberTrial(Outputs got, const NumberReference& reference, const Declaration& declaration,
                         Turns turns, NumberRun* first_run)
    : call_(std::move(got)) {
  bool can_err = false;
  bool has_lost_order = false;
  do {
    std::optional<NumberRun> own;
    NumberRun* current = std::exchange(first_run, nullptr);
    if (current == nullptr) {
      current = &own.emplace(call_.got(), declaration, exact_.empty() ? 0 : call_.replays(), std::nullopt);
      reference(*current);
    }
    NumberRun& run = *current;
    const Round& round = run.outputs();
    if (exact_.empty())
      add_exact(round, run.steps().makes_own_nan() && declaration.value_of("masked_row") != "nan");
    can_err = run.steps().can_err() || std::ranges::any_of(round, &NumberRun::Values::varies);
    has_open_choices_ = has_open_choices_ || run.choices().is_open();
    has_used_unit_ = run.steps().has_used_unit();
    if (can_err) add_replays(round);
    if (turns == Turns::taken && run.choices().is_open()) take_turns(round, reference, declaration);
    has_lost_order = run.choices().has_lost_order();
  } while (can_err && call_.wants_replay());
  if (has_lost_order && call_.verdict().failed()) {
    throw UsageError(
        "the reference compares results that underflow to 0 even in float64, so it cannot tell their order: "
        "compare the exponents instead");
  }
}

void NumberTrial::add_exact(const Round& round, bool nan_may_be_zero) {
  for (const NumberRun::Values& values : round) {
    exact_.push_back(values.exact);
    call_.add_exact(values.exact, {.is_discrete = !values.is_smooth, .nan_may_be_zero = nan_may_be_zero});
  }
}

void NumberTrial::add_replays(const Round& round) {
  for (size_t output = 0; output < round.size(); ++output) {
    const NumberRun::Values& values = round[output];
    const auto is_same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    if (!std::ranges::equal(values.exact, exact_[output], is_same)) {
      throw UsageError(
          "the reference gave other values when it ran again: it must not draw random numbers or change its "
          "inputs");
    }
    const size_t size = values.exact.size();
    for (size_t i = 0; i < kReplaysOfRound; ++i)
      call_.add_replay(output, std::span(values.replays).subspan(i * size, size));
  }
}

void NumberTrial::add_alternative(const Round& round, Round other) {
  for (size_t output = 0; output < round.size(); ++output) {
    const NumberRun::Values& own = round[output];
    std::vector<double>& values = other[output].exact;
    // A choice such as std::max's changes a value by no more than its own errors do. As an alternative it
    // would only blunt the limits.
    for (size_t k = 0; k < values.size() && own.is_smooth; ++k) {
      Replays replays{};
      for (size_t i = 0; i < replays.size(); ++i) replays[i] = own.replays[(i * values.size()) + k];
      if (std::fabs(values[k] - own.exact[k]) <= 2 * largest_error(replays, own.exact[k]))
        values[k] = own.exact[k];
    }
    call_.add_alternative(output, values);
  }
}

void NumberTrial::take_turns(const Round& round, const NumberReference& reference,
                             const Declaration& declaration) {
  int64_t fewest_wrong = call_.verdict().wrong;
  int last_gain = next_turn_;
  while (call_.verdict().failed() && next_turn_ < std::min(kMostTurns, last_gain + kMostTurnsInVain)) {
    NumberRun run(call_.got(), declaration, std::max(call_.replays() - kReplaysOfRound, 0), next_turn_++);
    reference(run);
    add_alternative(round, run.outputs());
    if (call_.verdict().wrong < fewest_wrong) {
      fewest_wrong = call_.verdict().wrong;
      last_gain = next_turn_;
    }
  }
}

}  // namespace fpconform
