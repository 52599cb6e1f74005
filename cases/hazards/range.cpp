// Hazards that take an intermediate beyond the range of f16, or below it.

#include <cmath>

#include "cases/hazards/hazard.h"
#include "cases/values.h"
#include "references/numerics/rounding.h"

namespace fpconform::hazards {
namespace {

using enum Steps;

// A value of 1/16 to 16 that moves this far overflows f16, or becomes 0 in it.
constexpr int kBeyondF16 = 30;

int direction_of(const Turn& turn) { return turn.part % 2 == 0 ? 1 : -1; }

// The first factors rise in even parts, and fall in odd ones.
void trade_by_turns(const Factors& first, const Factors& second, const Turn& turn) {
  const bool rises = direction_of(turn) > 0;
  trade(rises ? first : second, rises ? second : first, kBeyondF16);
}

int top_of_results(const Subject& subject) { return std::min(subject.out->max_exponent() - 1, kBeyondF16); }

bool has_float_sums(const Subject& subject) {
  return subject.steps == softmax || (subject.steps == sums && !subject.out->is_integer());
}

void raw_sums(const Roles& roles, const Turn& turn) {
  trade_by_turns(roles.elements(), roles.scales(), turn);
  if (const Operand* const values = roles.values())
    trade_by_turns(values->elements(), values->scales(), turn);
}

void opposed_operands(const Roles& roles, const Turn& turn) {
  Factors gains;
  for (Tensor* gain : roles.gains) gains.emplace_back(std::vector{gain});
  trade_by_turns(roles.left().whole() + gains, roles.operands[1].whole(), turn);
}

// The last scale comes first, since that is where an option adds one.
void lone_scale(const Roles& roles, const Turn& turn) {
  Factors others = roles.scales();
  const auto lone = others.end() - 1 - (turn.part / 2 % std::ssize(others));
  const Factors alone{*lone};
  others.erase(lone);
  trade_by_turns(alone, others + roles.elements(), turn);
}

void far_results(const Roles& roles, const Turn& turn) {
  const int bottom = std::max(turn.subject.out->min_exponent() + 1, -kBeyondF16);
  roles.move_results_to(direction_of(turn) > 0 ? top_of_results(turn.subject) : bottom, turn.random);
  // The scales go furthest, so that their product leaves the range too.
  if (roles.steps != softmax) trade_by_turns(roles.scales(), roles.elements(), turn);
}

Factors inputs_of_quantizer(const Roles& roles) {
  if (roles.steps == gate)
    return {Factor::half_of(roles.left().tensor(), 0), Factor::half_of(roles.left().tensor(), 1)};
  std::vector<Tensor*> added;
  added.reserve(roles.operands.size());
  for (const Operand& operand : roles.operands) added.push_back(&operand.tensor());
  Factors factors{Factor(added)};
  if (roles.weight != nullptr) factors.emplace_back(std::vector{roles.weight});
  return factors;
}

// Each input goes to both ends of its range. Some room stays for a sum of two, and for the steps that a
// kernel may round to the inputs' format.
void far_inputs(const Roles& roles, const Turn& turn) {
  const Factor input = inputs_of_quantizer(roles)[turn.part / 2];
  const Format& format = roles.left().format();
  const int spare =
      roles.steps == quantizer ? 0 : std::array{1, 4}[roles.steps == gate || turn.part > 1 ? 1 : 0];
  const int end = direction_of(turn) > 0 ? std::min(format.max_exponent() - spare, turn.subject.reach)
                                         : std::max(format.min_exponent() + 6, -turn.subject.reach);
  input.shift(std::clamp(end, -kBeyondF16, kBeyondF16) - leading_bit(input.largest()));
}

void move_sinks(const Roles& roles, double distance) {
  for (Tensor* addend : roles.addends) {
    for (int64_t head = 0; addend->spec().name == "sinks" && head < addend->size(); head += 2)
      store(*addend, head, addend->value(head) + distance);
  }
}

// The error that is allowed in a logit grows with its size and with the tiles of keys.
double size_of_far_logits(const Roles& roles) {
  const Tensor* const lengths = roles.problem.find_input("lengths");
  const int64_t keys =
      lengths == nullptr ? roles.operands[1].tensor().spec().rows() : std::ranges::max(integers_of(*lengths));
  return std::min(0x1.08p16, 0x1p23 / static_cast<double>(keys + 40));
}

// All logits are equal, and lie beyond the finite numbers that kernels take for minus infinity, with or
// without their scales.
void far_logits(const Roles& roles, const Turn& turn) {
  fill_values_with_one_sign(roles, turn.random);
  roles.left().change_each([](int64_t, int64_t, double) { return 0; });
  const double offset = -3 * direction_of(turn);
  const double logit = offset_logits(roles, offset);
  const double growth = size_of_far_logits(roles) / std::fabs(logit);
  Tensor& gain = *roles.gains.front();
  store(gain, 0, gain.value(0) * growth);
  // A sink beside such a logit would leave its weight to the logit's last bits.
  move_sinks(roles, ((growth - 1) * logit) - (growth * std::fabs(logit) / 8));
  trade(roles.elements(), roles.scales(), kBeyondF16);
}

// Nothing cancels, so each sum is as large as its terms allow before a scale or a divisor takes that back.
void one_sign(const Roles& roles, const Turn& turn) {
  const double sign = direction_of(turn);
  const auto give_sign = [](const Operand& operand, double wanted) {
    operand.change_each([=](int64_t, int64_t, double value) { return wanted * std::fabs(value); });
  };
  if (roles.steps == softmax) {
    fill_values_with_one_sign(roles, turn.random);
    if (const Operand* const values = roles.values()) give_sign(*values, sign);
    roles.move_results_to(top_of_results(turn.subject), turn.random);
    if (const Operand* const values = roles.values()) trade(values->elements(), values->scales(), kBeyondF16);
    return;
  }
  for (const Operand& operand : roles.operands)
    give_sign(operand, roles.steps != sums || &operand == &roles.left() ? sign : 1);
  if (!has_float_sums(turn.subject)) return;
  roles.move_results_to(top_of_results(turn.subject) - 1, turn.random);
  trade(roles.elements(), roles.scales(), kBeyondF16);
}

// Among the keys of a softmax, an outlier is a logit far above or below the others, which may be hidden.
void outliers(const Roles& roles, const Turn& turn) {
  const bool is_among_keys = roles.steps == softmax && (turn.part == 0 || roles.values() == nullptr);
  const int64_t elsewhere = roles.steps == softmax ? 2 : turn.part;
  const int64_t chosen = is_among_keys ? 1 : elsewhere;
  const Operand& operand = roles.has_products() ? roles.operands[chosen] : roles.left();
  // The keys that an outlier leaves no weight would otherwise decide outputs alone.
  if (is_among_keys && roles.values() != nullptr) fill_values_with_one_sign(roles, turn.random);
  const double size = operand.elements().front().largest() * (roles.steps == softmax ? 0x1p9 : 0x1p8);
  const int64_t stride = roles.steps == softmax ? std::max<int64_t>(operand.rows() / 6, 1) : 3;
  for (int64_t row = (operand.rows() - 1) % stride; row < operand.rows(); row += stride) {
    const std::array<int64_t, 3> places{operand.columns() - 1, 0, turn.random.below(operand.columns())};
    operand.set(row, places[turn.random.below(3)], turn.random.either_sign(size));
  }
  if (has_float_sums(turn.subject) && !is_among_keys)
    roles.move_results_to(std::min(top_of_results(turn.subject) - 4, 8), turn.random);
}

// The first term and the last are opposite, and beyond the range of the result.
void cancelling_ends(const Roles& roles, const Turn& turn) {
  const Operand& left = roles.left();
  const double size = 64 * roles.raw_sum_size(turn.random) / roles.operands[1].elements().front().largest();
  if (left.columns() < 3 || !(size > 0)) return;
  for (const Operand& operand : roles.operands) operand.repeat_first_column();
  for (int64_t row = 0; row < left.rows(); ++row) {
    const double end = turn.random.either_sign(power_of_two(leading_bit(size) + 1));
    left.set(row, 0, end);
    left.set(row, left.columns() - 1, -end);
  }
  roles.move_results_to(kF16.max_exponent() + 4, turn.random);
}

int parts_of_scaled_sums(const Subject& subject) {
  return has_float_sums(subject) && subject.scale_count > 0 ? 2 : 0;
}
int parts_of_float_sums(const Subject& subject) { return has_float_sums(subject) ? 2 : 0; }
int parts_of_scales(const Subject& subject) {
  return (has_float_sums(subject) || subject.steps == scaling) && subject.scale_count > 1
             ? 2 * subject.scale_count
             : 0;
}
int parts_of_results(const Subject& subject) {
  return (has_float_sums(subject) || subject.steps == scaling) && subject.out->bits() > 8 ? 2 : 0;
}
int parts_of_inputs(const Subject& subject) {
  return parts_for<2, quantizer>(subject) + parts_for<4, norm, gate>(subject);
}
// Narrower operands have a generator of their own, which fits the bits of their unit.
int parts_of_cancelling_ends(const Subject& subject) {
  return subject.steps == sums && subject.left->bits() > 8 && subject.out->bits() > 8 ? 1 : 0;
}

constexpr std::array<Hazard, 9> kRangeHazards{{
    {"range-raw-sums", "sums or elements that are held in f16 before their scales", parts_of_scaled_sums,
     raw_sums},
    {"range-operands", "an operand that passes through f16, with or without its scales", parts_of_float_sums,
     opposed_operands},
    {"range-scales", "a product that is held in f16 with one scale, or without it", parts_of_scales,
     lone_scale},
    {"range-results", "results, addends or values that pass through a format of less range", parts_of_results,
     far_results},
    {"range-inputs", "inputs, squares, exponentials or products that overflow or underflow", parts_of_inputs,
     far_inputs},
    {"range-logits", "a finite minus infinity, or an exponential of a whole logit", parts_for<2, softmax>,
     far_logits},
    {.name = "range-one-sign",
     .hunts = "a long sum that overflows or stops growing, or a maximum that ignores signs",
     .parts = parts_for<2, quantizer, norm, gate, sums, softmax>,
     .apply = one_sign,
     .grows_with_length = true},
    {"range-outliers", "one large element that is missed, clipped or counted where it is hidden",
     parts_for<2, quantizer, norm, gate, sums, softmax>, outliers},
    {"range-cancellation", "terms or partial sums that are held in 16 bits", parts_of_cancelling_ends,
     cancelling_ends},
}};

}  // namespace

std::span<const Hazard> range_hazards() { return kRangeHazards; }

void fill_values_with_one_sign(const Roles& roles, Random& random) {
  // In MLA they are the keys too.
  const Operand& values = roles.operands.back();
  const double unit = std::min(1.0, power_of_two(leading_bit(max_value(values.format()) / 7)));
  values.change_each([&](int64_t, int64_t, double) { return unit * random.between(4, 7); });
}

double offset_logits(const Roles& roles, double offset) {
  const Operand& queries = roles.left();
  const Operand& keys = roles.operands[1];
  const int64_t last = queries.columns() - 1;
  keys.level_scales();
  const int half = leading_bit(offset) / 2;
  for (int64_t row = 0; row < keys.rows(); ++row) keys.set(row, last, 1.5 * power_of_two(half));
  for (int64_t row = 0; row < queries.rows(); ++row)
    queries.set(row, last, offset / 1.5 / power_of_two(half));
  double gain = queries.at(0, last) * keys.at(0, last);
  for (const Factor& scale : roles.scales()) gain *= scale.largest();
  move_sinks(roles, gain);
  return gain;
}

}  // namespace fpconform::hazards
