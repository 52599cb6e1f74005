#include "cases/varied/values.h"

#include <cmath>
#include <numbers>

#include "framework/format.h"
#include "references/numerics/portable_math.h"

namespace fpconform::varied {
namespace {

// An additive mask hides with this value or a lower one.
constexpr double kHidingValue = -1e4;
// Squares and products of a few tensors that are scaled this far stay within the range of f32.
constexpr int kMostExponent = 30;
// So many zeros are no accident: they are padding, a triangle or a pattern of sparsity.
constexpr double kShareOfMeantZeros = 0.2;

// One element, with all that an edit may ask about it.
struct Entry {
  std::span<const double> old;
  std::span<const double> partner;
  int64_t columns;
  double factor;  // It is 2 to the power of the edit's amount.
  double size;    // This is the tensor's root mean square.
  Random& random;
  double drawn;  // This is one number from 0 to 1 for the whole tensor.
  int64_t index = 0;

  double value() const { return old[index]; }
  int64_t rows() const { return std::ssize(old) / columns; }
  int64_t row() const { return index / columns; }
  int64_t column() const { return index % columns; }
  // These rows are the same in every tensor, and leave some others ordinary.
  bool is_in_chosen_row() const { return row() % 3 == (rows() > 1 ? 1 : 0); }
  bool is_in_chosen_block() const { return is_in_chosen_row() && column() < 3 * columns / 4; }
  bool is_the_drawn_one() const {
    return index == static_cast<int64_t>(drawn * static_cast<double>(old.size()));
  }
  double rise() const {
    const double share = static_cast<double>(row()) / static_cast<double>(rows());
    return portable::exp2(std::ilogb(factor) * ((2 * share) - 1));
  }
};

struct ValueEdit {
  std::string_view name;
  double (*change)(const Entry& at);
};

constexpr std::array<ValueEdit, 22> kValueEdits{{
    {"scale", [](const Entry& at) { return at.value() * at.factor; }},
    {"outlier",
     [](const Entry& at) {
       return at.is_the_drawn_one() ? std::copysign(at.factor * at.size, at.value()) : at.value();
     }},
    {"rising", [](const Entry& at) { return at.value() * at.rise(); }},
    {"above", [](const Entry& at) { return at.value() + (at.factor * at.size); }},
    {"below", [](const Entry& at) { return at.value() - (at.factor * at.size); }},
    {"positive", [](const Entry& at) { return std::fabs(at.value()); }},
    {"negative", [](const Entry& at) { return -std::fabs(at.value()); }},
    {"runs",
     [](const Entry& at) { return std::copysign(at.value(), at.column() < at.columns / 2 ? 1.0 : -1.0); }},
    {"cancelling",
     [](const Entry& at) { return at.value() + (at.factor * (at.column() % 2 == 0 ? at.size : -at.size)); }},
    {"random", [](const Entry& at) { return at.size * at.random.normal(); }},
    {"other", [](const Entry& at) { return std::copysign(at.size, at.value()) * (0.55 + (0.3 * at.drawn)); }},
    {"constant", [](const Entry& at) { return at.size * (1 + (at.drawn / 2)); }},
    {"constant-rows",
     [](const Entry& at) { return at.is_in_chosen_row() ? at.old[at.index - at.column()] : at.value(); }},
    {"equal-rows", [](const Entry& at) { return at.old[at.column()]; }},
    {"ties",
     [](const Entry& at) { return std::clamp(std::nearbyint(at.value() / at.size), -1.0, 1.0) * at.size; }},
    {"zero", [](const Entry&) { return 0.0; }},
    {"zero-rows", [](const Entry& at) { return at.is_in_chosen_row() ? 0 : at.value(); }},
    {"zero-blocks", [](const Entry& at) { return at.is_in_chosen_block() ? 0 : at.value(); }},
    {"equal", [](const Entry& at) { return at.partner[at.index]; }},
    {"opposite", [](const Entry& at) { return -at.partner[at.index]; }},
    {"hidden-blocks", [](const Entry& at) { return at.is_in_chosen_block() ? -kInfinity : at.value(); }},
    {"hidden-rows", [](const Entry& at) { return at.is_in_chosen_row() ? -kInfinity : at.value(); }},
}};

double root_mean_square_or_one(std::span<const double> values) {
  double squares = 0;
  for (const double value : values) squares += std::isfinite(value) ? value * value : 0;
  return squares > 0 ? std::sqrt(squares / static_cast<double>(values.size())) : 1;
}

double with_traits(const Traits& traits, double old, double value) {
  if (!std::isfinite(old)) return old;
  if (!std::isfinite(value)) return traits.sign == 0 ? value : std::copysign(value, traits.sign);
  if (traits.is_powers_of_two && value != 0)
    value = std::copysign(std::ldexp(1.0, std::ilogb(value * std::numbers::sqrt2)), value);
  if (traits.is_whole) value = std::nearbyint(value);
  if (traits.sign != 0) value = std::copysign(value, traits.sign);
  if (!traits.may_be_zero() && std::fabs(value) < traits.limits.least_normal) return old;
  return std::clamp(value, -traits.limits.largest, traits.limits.largest);
}

}  // namespace

Traits Traits::of(std::span<const double> values, const FloatLimits& limits) {
  const auto all = [&](auto holds) { return std::ranges::all_of(values, holds); };
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::isfinite(value) ? std::fabs(value) : 0);
  Traits traits{.limits = limits,
                .sign = (all([](double x) { return !(x < 0); }) ? 1 : 0) -
                        (all([](double x) { return !(x > 0); }) ? 1 : 0),
                .has_zeros = contains(values, 0.0),
                .is_constant = all([&](double x) { return x == values[0]; }),
                .largest = largest > 0 ? largest : 1};
  const bool are_powers = all([](double x) {
    int exponent = 0;
    return !std::isfinite(x) || std::fabs(std::frexp(x, &exponent)) == 0.5;
  });
  traits.is_powers_of_two = are_powers && (!traits.is_constant || limits.epsilon == 1);
  if (!traits.is_constant) {
    traits.is_mask = all([](double x) { return x == 0 || x <= kHidingValue; }) ||
                     all([](double x) { return x == 0 || x == 1; });
    traits.is_whole = traits.largest < 1 / limits.epsilon &&
                      all([](double x) { return !std::isfinite(x) || x == std::nearbyint(x); });
  }
  traits.least_exponent =
      -std::clamp(std::ilogb(traits.largest / (4 * limits.least_normal)), 0, kMostExponent);
  traits.most_exponent = std::min(kMostExponent, std::ilogb(limits.largest / traits.largest));
  return traits;
}

bool is_value_edit(std::string_view name) {
  return std::ranges::count(kValueEdits, name, &ValueEdit::name) != 0;
}

void edit_values(const Edit& edit, const Traits& traits, Matrix matrix, std::span<const double> partner,
                 Random random) {
  const auto change = std::ranges::find(kValueEdits, edit.name, &ValueEdit::name)->change;
  const std::vector<double> old(matrix.values.begin(), matrix.values.end());
  const double drawn = random.uniform();
  Entry at{old,
           partner.size() == old.size() ? partner : std::span(old),
           matrix.columns,
           power_of_two(edit.amount),
           root_mean_square_or_one(old),
           random,
           drawn};
  const bool keeps_zeros = !traits.is_constant && static_cast<double>(std::ranges::count(old, 0.0)) >=
                                                      kShareOfMeantZeros * static_cast<double>(old.size());
  for (; at.index < std::ssize(old); ++at.index) {
    const double value = change(at);
    if (!keeps_zeros || at.value() != 0 || !std::isfinite(value))
      matrix.values[at.index] = with_traits(traits, at.value(), value);
  }
}

}  // namespace fpconform::varied
