#include "cases/hazards/roles.h"

#include <cmath>
#include <utility>

#include "cases/values.h"
#include "references/numerics/rounding.h"

namespace fpconform::hazards {
namespace {

// No factor leaves 2^-40 to 2^40, so that no order of multiplying them overflows f32.
constexpr int kFurthestExponent = 40;

// A scale, a zero point or an offset names its operand, or ends in that operand's letter.
bool belongs_to(const TensorRole& role, const std::string& operand) {
  return role.scaled.empty() ? role.name.ends_with("_" + operand.substr(0, 1)) : role.scaled == operand;
}

Factors each_apart(std::span<Tensor* const> tensors) {
  Factors factors;
  for (Tensor* tensor : tensors) factors.emplace_back(std::vector{tensor});
  return factors;
}

double largest_product(const Factors& factors) {
  double product = 1;
  for (const Factor& factor : factors) product *= factor.largest();
  return product;
}

}  // namespace

Factor::Factor(std::vector<Tensor*> tensors, bool is_fixed)
    : tensors_(std::move(tensors)), is_fixed_(is_fixed) {}

Factor Factor::half_of(Tensor& tensor, int half) {
  Factor factor({&tensor});
  factor.half_ = half;
  return factor;
}

// Zeros and what is not finite stay as they are under any factor, and are left out.
template <class Visit>
void Factor::for_each_element(Visit visit) const {
  // NOLINTNEXTLINE(misc-const-correctness): some visits write.
  for (Tensor* tensor : tensors_) {
    const int64_t width = half_ ? tensor->spec().columns() / 2 : tensor->size();
    for (int64_t first = half_.value_or(0) * width; first < tensor->size(); first += 2 * width) {
      for (int64_t i = first; i < first + width; ++i) {
        if (const double value = tensor->value(i); value != 0 && std::isfinite(value))
          visit(*tensor, i, value);
      }
    }
  }
}

double Factor::largest() const {
  double largest = 0;
  for_each_element(
      [&](const Tensor&, int64_t, double value) { largest = std::max(largest, std::fabs(value)); });
  return largest;
}

int Factor::room(int direction) const {
  if (is_fixed_) return 0;
  const Format& own = tensors_.front()->format();
  const Format& format = range_ != nullptr && range_->exponent_bits < own.exponent_bits ? *range_ : own;
  if (direction > 0) {
    const double most = largest();
    return most == 0 ? 0
                     : std::max(std::min(leading_bit(max_value(format) / most),
                                         kFurthestExponent - leading_bit(most)),
                                0);
  }
  // Floats stay normal, since some units flush the others.
  const int least =
      format.is_integer() ? format.least_exponent() : std::max(format.min_exponent(), -kFurthestExponent);
  int room = 2 * kFurthestExponent;
  for_each_element([&](const Tensor&, int64_t, double value) {
    room = std::min(room, (format.is_integer() ? lowest_bit(value) : leading_bit(value)) - least);
  });
  return std::max(room, 0);
}

void Factor::shift(int binades) const {
  if (binades == 0) return;
  for_each_element([power = power_of_two(binades)](Tensor& tensor, int64_t i, double value) {
    store(tensor, i, value * power);
  });
}

Factors operator+(Factors first, const Factors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

int room_of_product(const Factors& factors, int direction) {
  int room = 0;
  for (const Factor& factor : factors) room += factor.room(direction);
  return room;
}

int shift_product(const Factors& factors, int binades) {
  if (binades == 0) return 0;
  const int direction = binades < 0 ? -1 : 1;
  std::vector<std::pair<int, size_t>> rooms;
  rooms.reserve(factors.size());
  for (size_t i = 0; i < factors.size(); ++i) rooms.emplace_back(factors[i].room(direction), i);
  std::ranges::sort(rooms);
  int left = std::abs(binades);
  auto takers = static_cast<int>(factors.size());
  for (const auto& [room, index] : rooms) {
    const int share = std::min(room, left / takers--);
    factors[index].shift(direction * share);
    left -= share;
  }
  return binades - (direction * left);
}

Operand::Operand(Problem& problem, const Signature& signature, Tensor& tensor) : elements_(&tensor) {
  for (Tensor& input : problem.inputs) {
    const TensorRole& role = signature.tensor(input.spec().name);
    if (!belongs_to(role, tensor.spec().name)) continue;
    // Scales that are whole numbers are indices into a table.
    if (role.purpose == Purpose::scale && !input.format().is_integer()) scales_.push_back(&input);
    if (role.purpose != Purpose::zero_point) continue;
    (input.format().is_integer() ? zero_points_ : offsets_) = &input;
    if (input.format().is_integer()) block_ = problem.block(role.block);
  }
}

double Operand::zero_point(int64_t row, int64_t column) const {
  return zero_points_ == nullptr ? 0
                                 : zero_points_->value(block_.scale_index(elements_->spec(), row, column));
}

double Operand::at(int64_t row, int64_t column) const {
  return elements_->value((row * columns()) + column) - zero_point(row, column);
}

void Operand::set(int64_t row, int64_t column, double value) const {
  const int64_t index = (row * columns()) + column;
  if (!format().is_codebook()) return store(*elements_, index, value + zero_point(row, column));
  const std::span<const float> entries = format().codebook;
  const auto nearest =
      std::ranges::min_element(entries, {}, [value](float entry) { return std::fabs(entry - value); });
  elements_->set_code(index, static_cast<Code>(nearest - entries.begin()));
}

void Operand::repeat_first_column() const {
  std::vector<Tensor*> tensors = scales_;
  tensors.insert(tensors.end(), {elements_, zero_points_, offsets_});
  for (Tensor* tensor : tensors) {
    for (int64_t first = 0; tensor != nullptr && first < tensor->size(); first += tensor->spec().columns())
      tensor->set_code(first + tensor->spec().columns() - 1, tensor->code(first));
  }
}

void Operand::level_scales() const {
  for (Tensor* scales : scales_) {
    int64_t largest = 0;
    for (int64_t i = 0; i < scales->size(); ++i)
      largest = scales->value(i) > scales->value(largest) ? i : largest;
    for (Tensor* tensor : {scales, scales == scales_.back() ? offsets_ : nullptr}) {
      for (int64_t i = 0; tensor != nullptr && i < tensor->size(); ++i)
        tensor->set_code(i, tensor->code(largest));
    }
  }
}

Factors Operand::elements() const {
  return {Factor({elements_}, format().is_codebook() || zero_points_ != nullptr || offsets_ != nullptr)};
}

Factors Operand::scales() const {
  Factors factors = each_apart(scales_);
  if (offsets_ != nullptr) factors.back() = Factor({scales_.back(), offsets_});
  for (Factor& factor : factors) {
    if (range_of_scales_ != nullptr) factor.keep_within(*range_of_scales_);
  }
  return factors;
}

Roles::Roles(Problem& whole, const Signature& signature, Steps kind) : problem(whole), steps(kind) {
  for (const TensorRole& role : signature.tensors) {
    if (problem.find_input(role.name) == nullptr) continue;
    Tensor& tensor = problem.input(role.name);
    if (role.purpose == Purpose::operand) operands.emplace_back(problem, signature, tensor);
    if (role.purpose == Purpose::addend || role.name == "sinks") addends.push_back(&tensor);
    if (role.name == "weight") weight = &tensor;
    if (role.name == "scale_out") {
      output_scale = &tensor;
    } else if (role.purpose == Purpose::factor && !quantizes()) {
      gains.push_back(&tensor);
    }
  }
  // A right kernel may dequantize narrow weights, or a narrow cache, to the format of its 16-bit inputs.
  for (Operand& operand : operands) {
    if (left().format().bits() == 16 && operand.format().bits() <= 8)
      operand.keep_scales_within(left().format());
  }
  if (output_scale != nullptr && addends.empty()) gains.push_back(std::exchange(output_scale, nullptr));
}

Factors Roles::elements() const {
  return has_products() ? left().elements() + operands[1].elements() : left().elements();
}

Factors Roles::scales() const {
  return (has_products() ? left().scales() + operands[1].scales() : left().scales()) + each_apart(gains);
}

void trade(const Factors& rising, const Factors& falling, int most) {
  const int binades = std::min({most, room_of_product(rising, 1), room_of_product(falling, -1)});
  shift_product(rising, binades);
  shift_product(falling, -binades);
}

double Roles::raw_sum_size(Random& random) const {
  constexpr int kSamples = 8;
  double largest = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    const int64_t i = random.below(left().rows());
    const int64_t j = random.below(operands[1].rows());
    double sum = 0;
    double term = 0;
    for (int64_t k = 0; k < left().columns(); ++k) {
      const double element = left().at(i, k);
      if (element == 0) continue;
      const double product = element * operands[1].at(j, k);
      sum += product;
      term = std::max(term, std::fabs(product));
    }
    largest = std::max({largest, std::fabs(sum), term});
  }
  return largest;
}

void Roles::move_results_to(int exponent, Random& random) const {
  if (steps == Steps::softmax && values() == nullptr) return;
  const Factors factors = steps == Steps::softmax ? values()->whole() : elements() + scales();
  double size =
      steps == Steps::sums ? raw_sum_size(random) * largest_product(scales()) : largest_product(factors);
  const Factors of_addends = steps == Steps::sums ? each_apart(addends) : Factors{};
  for (const Factor& addend : of_addends) size = std::max(size, addend.largest());
  if (output_scale != nullptr) size *= std::fabs(output_scale->value(0));
  if (size == 0) return;
  int binades = exponent - leading_bit(size);
  if (output_scale != nullptr) return Factor({output_scale}).shift(binades);
  for (const Factor& addend : of_addends) binades = std::clamp(binades, -addend.room(-1), addend.room(1));
  binades = shift_product(factors, binades);
  for (const Factor& addend : of_addends) addend.shift(binades);
}

}  // namespace fpconform::hazards
