#include "references/matmul/operand_roundings.h"

#include "framework/accumulator.h"
#include "framework/keys/matmul.h"
#include "references/matmul/integers.h"
#include "references/numerics/rounding.h"
#include "references/numerics/runs.h"
#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

// Says what a kernel rounds of one operand before it multiplies.
struct Roundings {
  bool entry = false;  // a codebook's entry
  bool scale = false;
  bool product = false;  // an element times its scale
  bool product_in_f32_first = false;
  bool takes_alpha = false;    // alpha is a factor of the product
  bool before_offset = false;  // the product is also rounded before the offset is added
  bool zero_apart = false;     // the zero point times the scale is rounded, and then subtracted
};

std::vector<Roundings> roundings_of_codebook(Weights declared) {
  constexpr std::array<std::pair<Weights, Roundings>, 8> kWays{{
      {Weights::exact, {}},
      {Weights::rounded, {.product = true, .product_in_f32_first = true}},
      {Weights::rounded, {.product = true}},
      {Weights::any, {.entry = true}},
      {Weights::any, {.entry = true, .scale = true}},
      {Weights::any, {.entry = true, .product = true, .product_in_f32_first = true}},
      {Weights::any, {.scale = true, .product = true, .product_in_f32_first = true}},
      {Weights::any, {.entry = true, .scale = true, .product = true}},
  }};
  std::vector<Roundings> ways;
  for (const auto& [choice, way] : kWays) {
    if (allows(declared, choice)) ways.push_back(way);
  }
  return ways;
}

// Rounds the elements of an operand in one of the ways.
class ElementRounding {
 public:
  ElementRounding(const Problem& problem, const std::string& operand, const Format& narrow,
                  const Roundings& way)
      : data_(problem.input(operand)),
        narrow_(narrow),
        way_(way),
        scales_(problem.find_input("scale_" + operand)),
        zeros_(problem.find_input("zero_" + operand)),
        offsets_(problem.find_input("offset_" + operand)),
        alpha_(way.takes_alpha ? problem.scalar("alpha") : 1),
        block_(scales_ == nullptr && zeros_ == nullptr ? Block{} : problem.block("block_" + operand)) {}

  // Rows count on through the batch.
  void round_row(int64_t row, Tensor& rounded) const {
    const int64_t columns = data_.spec().columns();
    const int64_t first_group = block_.scale_index(data_.spec(), row, 0);
    Run<double> values;
    for (int64_t first = 0; first < columns; first += kRun) {
      const int64_t count = std::min(kRun, columns - first);
      Run<float> entries;
      decode_run(data_, (row * columns) + first, count, entries.data());
      vectorized([&, count] { std::copy_n(entries.begin(), count, values.begin()); });
      if (way_.entry) round_run(values.data(), count, narrow_);
      if (way_.product) multiply(values, first_group, first, count);
      encode_run(values.data(), count, rounded, (row * columns) + first);
    }
  }

 private:
  void multiply(Run<double>& values, int64_t first_group, int64_t first, int64_t count) const {
    const auto of_groups = [&](const Tensor* groups, float if_absent) {
      Run<float> narrow;
      Run<double> wide;
      if (groups != nullptr) decode_groups(*groups, first_group, block_.columns, first, count, narrow.data());
      vectorized([&, count, if_absent, is_absent = groups == nullptr] {
        for (int64_t i = 0; i < count; ++i) wide[i] = is_absent ? if_absent : narrow[i];
      });
      return wide;
    };
    const auto for_each = [count](auto step) {
      vectorized([=] {
        FPCONFORM_INDEPENDENT_TURNS
        for (int64_t i = 0; i < count; ++i) step(i);
      });
    };
    Run<double> scales = of_groups(scales_, 1);
    if (way_.scale) round_run(scales.data(), count, narrow_);
    if (zeros_ != nullptr) {
      Run<double> zeros = of_groups(zeros_, 0);
      if (way_.zero_apart) {
        for_each([&](int64_t i) { zeros[i] *= scales[i]; });
        round_run(zeros.data(), count, narrow_);
        for_each([&](int64_t i) { values[i] *= scales[i]; });
      }
      for_each([&](int64_t i) { values[i] -= zeros[i]; });
    }
    if (!way_.zero_apart)
      for_each([&, alpha = alpha_](int64_t i) { values[i] = values[i] * scales[i] * alpha; });
    if (offsets_ != nullptr) {
      if (way_.before_offset) round_run(values.data(), count, narrow_);
      const Run<double> offsets = of_groups(offsets_, 0);
      for_each([&](int64_t i) { values[i] += offsets[i]; });
    }
    if (way_.product_in_f32_first) round_run(values.data(), count, kF32);
  }

  const Tensor& data_;
  const Format& narrow_;
  Roundings way_;
  const Tensor* scales_;
  const Tensor* zeros_;
  const Tensor* offsets_;
  double alpha_;
  Block block_;
};

// Returns the problem with one operand rounded. A rounded product takes the place of the operand's scales and
// shifts.
Problem lowered(const Problem& problem, const std::string& operand, const Format& narrow,
                const Roundings& way) {
  const ElementRounding elements(problem, operand, narrow, way);
  Problem plain{problem.op, problem.attributes, {}, problem.outputs};
  for (const Tensor& input : problem.inputs) {
    if (input.spec().name != operand) {
      plain.inputs.push_back(input);
      continue;
    }
    Tensor& values = plain.add_input(operand, way.product ? narrow : kF32, input.spec().shape);
    for_each_row(values.spec(), [&](int64_t row) { elements.round_row(row, values); });
  }
  const Tensor* const scales = problem.find_input("scale_" + operand);
  if (way.product) {
    for (const char* kind : {"scale_", "zero_", "offset_"}) plain.remove_input(kind + operand);
    if (way.takes_alpha) plain.remove_input("alpha");
  } else if (way.scale && scales != nullptr) {
    Tensor& rounded = plain.input(scales->spec().name) =
        Tensor({scales->spec().name, &kF32, scales->spec().shape});
    for (int64_t i = 0; i < rounded.size(); ++i)
      rounded.set_code(i, rounded_code(round_to(scales->value(i), narrow), {&kF32}));
  }
  return plain;
}

// Returns true if each weight is 0 or its scale with a sign, and the activations' format holds every scale.
bool has_exact_weights(const Problem& problem) {
  const Tensor& b = problem.input("b");
  const Tensor* const scales = problem.find_input("scale_b");
  for (int64_t i = 0; i < b.size(); ++i) {
    if (const double entry = b.value(i); entry != 0 && std::fabs(entry) != 1) return false;
  }
  for (int64_t i = 0; scales != nullptr && i < scales->size(); ++i) {
    if (round_to(scales->value(i), problem.input("a").format()) != scales->value(i)) return false;
  }
  return true;
}

// Returns true if the activations' format holds every weight that B's format, scales and offsets can make.
bool holds_every_weight(const Problem& problem) {
  const Format& narrow = problem.input("a").format();
  const Format& element = problem.input("b").format();
  const Tensor* const scales = problem.find_input("scale_b");
  const Tensor* const zeros = problem.find_input("zero_b");
  const Tensor* const offsets = problem.find_input("offset_b");
  const auto holds = [&](double value) { return std::isnan(value) || round_to(value, narrow) == value; };
  for (int64_t i = 0; i < (scales == nullptr ? 0 : scales->size()); ++i) {
    // It is enough to try the longest significand in the top binade, and the least value.
    double longest = (2 - power_of_two(-element.fraction_bits)) * power_of_two(element.max_exponent());
    if (element.is_integer()) {
      const double shift = (zeros == nullptr ? 0 : zeros->value(i)) -
                           (offsets == nullptr ? 0 : offsets->value(i) / scales->value(i));
      if (shift != std::round(shift) || std::fabs(shift) >= static_cast<double>(element.code_count()))
        return false;
      const double reach = std::max({std::fabs(shift), max_value(element) - std::min(shift, 0.0),
                                     std::max(shift, 0.0) - min_value(element)});
      longest = power_of_two(leading_bit(reach) + 1) - magnitude_value(element, 1);
    }
    for (const double scale : {scales->value(i), scales->value(i) * problem.scalar("alpha")}) {
      if (!holds(scale) || !holds(longest * scale) || !holds(magnitude_value(element, 1) * scale))
        return false;
    }
  }
  return true;
}

bool is_weight_only(const Problem& problem) {
  const Format& a = problem.input("a").format();
  return a.bits() == 16 && problem.input("b").format().bits() <= 8;
}

std::vector<Roundings> roundings_of_weights(const Problem& problem) {
  const Tensor* const scales = problem.find_input("scale_b");
  const Roundings usual{.product = true, .product_in_f32_first = true};
  std::vector<Roundings> ways{usual};
  const auto add = [&](bool applies, bool Roundings::* step) {
    if (applies) ways.emplace_back(usual).*step = true;
  };
  const bool has_other_format = scales != nullptr && &scales->format() != &problem.input("a").format();
  add(has_other_format, &Roundings::scale);
  add(problem.find_input("alpha") != nullptr, &Roundings::takes_alpha);
  add(problem.find_input("offset_b") != nullptr, &Roundings::before_offset);
  add(problem.find_input("zero_b") != nullptr, &Roundings::zero_apart);
  return ways;
}

}  // namespace

Problem with_plain_weights(const Problem& problem) { return lowered(problem, "b", kF32, {}); }

bool may_round_operands(const Problem& problem, const Declaration& declaration) {
  const bool is_scaled = problem.find_input("scale_a") != nullptr || problem.find_input("scale_b") != nullptr;
  if (problem.input("b").format().is_codebook() || (is_scaled && declaration.matmul->operands != &kF32))
    return true;
  // Even if no weight is rounded, rounding its product is not the same as rounding those of its parts.
  return is_weight_only(problem) && declaration.accumulator->weights != Weights::exact &&
         (declaration.matmul->products != &kF32 || !holds_every_weight(problem));
}

std::vector<Problem> ways_to_round(const Problem& whole, const Problem& problem,
                                   const Declaration& declaration) {
  std::vector<Problem> ways;
  // A vector that grows copies its problems.
  ways.reserve(16);
  const Format& activations = problem.input("a").format();
  if (problem.input("b").format().is_codebook()) {
    std::vector<Roundings> roundings = roundings_of_codebook(declaration.accumulator->weights);
    // Where nothing is rounded, the first two stand for all: with the scale apart, and applied first.
    if (roundings.size() > 2 && has_exact_weights(whole)) roundings.resize(2);
    for (const Roundings& way : roundings) ways.push_back(lowered(problem, "b", activations, way));
    return ways;
  }
  const Weights weights = is_weight_only(problem) ? declaration.accumulator->weights : Weights::exact;
  if (weights != Weights::rounded) ways.push_back(problem);
  for (const Roundings& way :
       weights == Weights::exact ? std::vector<Roundings>() : roundings_of_weights(problem))
    ways.push_back(lowered(problem, "b", activations, way));
  // The key `operands` rounds the weights alone or both operands, with the scales as they are or rounded too.
  for (const bool rounds_scale : {false, true}) {
    if (declaration.matmul->operands == &kF32) break;
    const Roundings way{.scale = rounds_scale, .product = true, .product_in_f32_first = true};
    ways.push_back(lowered(problem, "b", *declaration.matmul->operands, way));
    ways.push_back(lowered(ways.back(), "a", *declaration.matmul->operands, way));
  }
  for (Problem& way : ways) {
    if (needs_plain_operands(way)) way = with_plain_operands(way);
  }
  return ways;
}

}  // namespace fpconform
