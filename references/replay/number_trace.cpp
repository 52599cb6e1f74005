#include "references/replay/number_trace.h"

#include <fmt/format.h>

#include <cmath>

namespace fpconform {
namespace {

constexpr size_t kLongestOperandText = 48;
constexpr std::array<std::string_view, 5> kExponentials{"exp", "exp2", "expm1", "sigmoid", "tanh"};

bool is_operator(std::string_view operation) { return contains(std::array{"+", "-", "*", "/"}, operation); }

// A rounding keeps its operand's step, so its format must tell the two apart.
uint64_t mark_of(const ReplayedNumber& number) {
  return (uint64_t{number.step} << 8) |
         static_cast<uint64_t>(number.format == nullptr ? 0 : number.format->fraction_bits);
}

}  // namespace

uint32_t NumberTrace::step_of_input(std::string_view name) {
  uint32_t step = 2166136261U;
  for (const char letter : name) step = (step ^ static_cast<unsigned char>(letter)) * 16777619U;
  return step;
}

void NumberTrace::add_input(const std::string& name) {
  place_of_step_[mark_of({.step = step_of_input(name)})] = origins_.size();
  origins_.push_back({name, name, uint64_t{1} << (inputs_++ % 64), std::nullopt});
}

NumberTrace::Origin NumberTrace::origin_of(const ReplayedNumber& number) const {
  const auto found = place_of_step_.find(mark_of(number));
  if (found == place_of_step_.end()) return {"constant", fmt::format("{:g}", number.exact), 0, std::nullopt};
  Origin origin = origins_[found->second];
  if (origin.text.size() > kLongestOperandText) origin.text = "...";
  return origin;
}

size_t NumberTrace::place_of(std::string_view operation, const ReplayedNumber& a, const ReplayedNumber* b) {
  const Origin left = origin_of(a);
  const Origin right = b == nullptr ? Origin{} : origin_of(*b);
  const uint64_t inputs = left.inputs | right.inputs;
  const bool continues_sum =
      left.operation == "sum" && left.last_operation == right.operation && left.inputs == right.inputs;
  const bool is_sum =
      operation == "+" && b != nullptr && (continues_sum || (a.step == b->step && a.step != 0));
  const std::string name(is_sum ? "sum" : operation);
  const std::string key =
      fmt::format("{} {} {} {}", name, is_sum ? "" : left.operation, right.operation, inputs);
  const auto [known, is_new] = place_of_key_.try_emplace(key, origins_.size());
  if (!is_new) return known->second;
  const auto bracketed = [](const Origin& each) {
    return is_operator(each.operation) ? "(" + each.text + ")" : each.text;
  };
  std::string text = fmt::format("{}({}{}{})", name, left.text, b == nullptr ? "" : ", ", right.text);
  if (is_sum) text = fmt::format("sum({})", right.text);
  if (is_operator(name)) text = fmt::format("{} {} {}", bracketed(left), name, bracketed(right));
  origins_.push_back({name, text, inputs, TracedFormula{key, text}, right.operation});
  return known->second;
}

void NumberTrace::add(std::string_view operation, const ReplayedNumber& a, const ReplayedNumber* b,
                      ReplayedNumber& result) {
  const auto known = place_of_step_.find(mark_of(result));
  const bool is_new = known == place_of_step_.end();
  if (is_new && result.step == 0) return;
  const size_t place = is_new ? place_of(operation, a, b) : known->second;
  if (is_new) place_of_step_[mark_of(result)] = place;
  std::optional<TracedFormula>& formula = origins_[place].formula;
  if (!formula) return;
  const auto finite_size = [](double value) { return std::isfinite(value) ? std::fabs(value) : 0; };
  formula->largest = std::max(formula->largest, finite_size(result.exact));
  if (contains(kExponentials, operation))
    formula->largest_exponent = std::max(formula->largest_exponent, finite_size(a.exact));
  if (result.format != nullptr) formula->format = result.format;
  if (std::fabs(result.exact) > max_value(kF16) && formula->key == overflowing_) {
    result.exact *= kInfinity;
    result.replays.fill(result.exact);
  }
}

std::vector<TracedFormula> NumberTrace::formulas() const {
  std::vector<TracedFormula> all;
  for (const Origin& origin : origins_) {
    if (origin.formula) all.push_back(*origin.formula);
  }
  return all;
}

}  // namespace fpconform
