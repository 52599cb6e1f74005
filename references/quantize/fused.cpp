#include "references/quantize/fused.h"

#include <cmath>
#include <set>

#include "framework/keys/elementwise.h"
#include "framework/keys/quantizer.h"
#include "references/check/builders.h"
#include "references/numerics/portable_math.h"
#include "references/quantize/quantize.h"

namespace fpconform {
namespace {

constexpr RealRange kAnyValue{-kInfinity, kInfinity};
constexpr RealRange kOnlyNan{kNan, kNan};
// What an f32 step that flushes subnormals can lose.
constexpr double kLeastNormal = power_of_two(kF32.min_exponent());

// One way through the steps. A kernel keeps to one in all of a call.
struct FusedWay {
  FusedRoundings roundings = FusedRoundings::none;
  ResidualSum residual = ResidualSum::exact;
};

bool is_norm(const Problem& problem) { return problem.find_input("weight") != nullptr; }

// The most common first.
std::vector<FusedWay> ways_of(const Problem& problem, const Declaration& declaration) {
  using enum FusedRoundings;
  if (problem.input("x").format().bits() != 16) return {{}};
  std::vector<FusedWay> ways;
  for (const FusedRoundings roundings : {none, each_step, result, first_step, weight_first}) {
    const bool stands_for_result = !is_norm(problem) && roundings == weight_first;
    if (!allows(declaration.quantizer->fused_roundings, roundings) || (stands_for_result && !ways.empty()))
      continue;
    for (const ResidualSum residual : {ResidualSum::exact, ResidualSum::rounded, ResidualSum::exact_mean}) {
      if (problem.find_input("residual") == nullptr ? residual == ResidualSum::exact
                                                    : allows(declaration.quantizer->residual_sum, residual))
        ways.push_back({stands_for_result ? result : roundings, residual});
    }
  }
  return ways;
}

// docs/bounds.md derives these ranges.
class FusedSteps {
 public:
  FusedSteps(const Problem& problem, const FusedWay& way, const Declaration& declaration)
      : way_(way),
        x_(problem.input("x")),
        residual_(problem.find_input("residual")),
        weight_(problem.find_input("weight")),
        epsilon_(problem.scalar("epsilon", 0)),
        columns_(problem.find_output("out")->columns()),
        function_error_(0x1p-23 *
                        (declaration.elementwise->function_ulps + declaration.elementwise->division_ulps)),
        tanh_error_(0x1p-23 * declaration.elementwise->tanh_ulps) {
    for (int64_t row = 0; weight_ != nullptr && row < x_.size() / columns_; ++row)
      squares_.push_back(squares_of(row));
  }

  // Marks the rows whose sum of squares f32 may not hold. The list is empty for SiLU-and-mul.
  std::vector<bool> overflowing_rows() const {
    std::vector<bool> rows;
    rows.reserve(squares_.size());
    for (const double squares : squares_) rows.push_back(2 * squares > max_value(kF32));
    return rows;
  }

  // Where the squares overflow, a kernel finds an inverse norm of 0.
  std::vector<RealRange> ranges(const std::vector<bool>& overflowing = {}) const {
    std::vector<RealRange> values;
    const int64_t rows = x_.size() / x_.spec().columns();
    values.reserve(static_cast<size_t>(rows * columns_));
    for (int64_t row = 0; row < rows; ++row) {
      RealRange norm = weight_ == nullptr ? RealRange{} : inverse_norm(squares_[row]);
      if (!overflowing.empty() && overflowing[row] && norm.is_finite()) norm.low = 0;
      for (int64_t k = 0; k < columns_; ++k)
        values.push_back(weight_ == nullptr ? gated(row, k) : normalized(row, k, norm));
    }
    return values;
  }

  // x + residual, as f32 has it.
  double sum_at(int64_t index) const {
    return residual_ == nullptr ? x_.value(index) : round_to(x_.value(index) + residual_->value(index), kF32);
  }

  std::vector<Element> describe(int64_t index) const {
    const int64_t gate = index + (index / columns_ * columns_);
    if (weight_ == nullptr) return {element_of(x_, gate), element_of(x_, gate + columns_)};
    std::vector elements{element_of(x_, index), element_of(*weight_, index % columns_)};
    if (residual_ != nullptr) elements.push_back(element_of(*residual_, index));
    return elements;
  }

 private:
  RealRange narrowed_in(std::initializer_list<FusedRoundings> ways, const RealRange& value) const {
    return contains(ways, way_.roundings) ? value.rounded(x_.format()) : value;
  }

  // With the roundings of two f32 multiplications, in either order.
  static RealRange product_of(const RealRange& left, const RealRange& right) {
    if (!left.is_finite() || !right.is_finite()) return kAnyValue;
    const RealRange exact = left * right;
    const double size = exact.magnitude();
    if (size > max_value(kF32)) return kAnyValue;
    return size == 0 ? exact
                     : exact.widened((size * rounding_error(2, kF32)) +
                                     (kLeastNormal * std::max(1.0, right.magnitude())));
  }

  double squares_of(int64_t row) const {
    double squares = 0;
    for (int64_t index = row * columns_; index < (row + 1) * columns_; ++index) {
      const double value =
          way_.residual == ResidualSum::rounded ? round_to(sum_at(index), x_.format()) : sum_at(index);
      squares += value * value;
    }
    return squares;
  }

  RealRange inverse_norm(double squares) const {
    const double mean = (squares / static_cast<double>(columns_)) + epsilon_;
    if (std::isnan(mean)) return kOnlyNan;
    if (mean == kInfinity) return {0, 0};
    const RealRange computed = RealRange{mean, mean}.widened(
        (mean * portable::expm1(0x1p-24 * static_cast<double>(columns_ + 4))) + kLeastNormal);
    if (!(computed.low > 0)) return kAnyValue;
    return {(1 - function_error_) / std::sqrt(computed.high),
            (1 + function_error_) / std::sqrt(computed.low)};
  }

  RealRange normalized(int64_t row, int64_t k, const RealRange& norm) const {
    using enum FusedRoundings;
    const double sum = sum_at((row * columns_) + k);
    const double h = way_.residual == ResidualSum::exact ? sum : round_to(sum, x_.format());
    const RealRange weight{weight_->value(k), weight_->value(k)};
    if (std::isnan(norm.low) || std::isnan(weight.low)) return kOnlyNan;
    if (way_.roundings == weight_first)
      return product_of(RealRange{h * weight.low, h * weight.low}.rounded(kF32).rounded(x_.format()), norm);
    return narrowed_in({each_step, result},
                       product_of(narrowed_in({each_step, first_step}, product_of({h, h}, norm)), weight));
  }

  RealRange gated(int64_t row, int64_t k) const {
    using enum FusedRoundings;
    const double gate = x_.value((row * 2 * columns_) + k);
    const double up = x_.value((row * 2 * columns_) + columns_ + k);
    if (std::isnan(gate) || std::isnan(up)) return kOnlyNan;
    const double silu = gate / (1 + portable::exp(-gate));
    const double error =
        std::fabs(gate) * ((1.25 * (function_error_ + tanh_error_)) + rounding_error(7, kF32));
    const RealRange activation = narrowed_in({each_step, first_step}, RealRange{silu, silu}.widened(error));
    return narrowed_in({each_step, result}, product_of(activation, {up, up}));
  }

  FusedWay way_;
  const Tensor& x_;
  const Tensor* residual_;
  const Tensor* weight_;  // null for SiLU-and-mul
  double epsilon_;
  int64_t columns_;
  double function_error_;
  double tanh_error_;
  std::vector<double> squares_;  // A norm has the sum of each row's squares here.
};

// The residual is the sum in f32, rounded once more.
OutputReference residual_output(const TensorSpec& spec, const std::shared_ptr<const FusedSteps>& steps,
                                const Declaration& declaration) {
  const Encoding encoding{spec.format};
  OutputReference residual =
      pointwise(spec, encoding,
                {.expect =
                     [steps, encoding, &declaration](int64_t index) {
                       const double sum = steps->sum_at(index);
                       return Expectation{accept_rounded(sum, encoding, declaration), sum};
                     },
                 .describe = std::bind_front(&FusedSteps::describe, steps),
                 .bracket =
                     [steps](int64_t index, int64_t count, Brackets& brackets) {
                       for (int64_t i = 0; i < count; ++i) brackets.set(i, steps->sum_at(index + i), 0, 0, 0);
                       return true;
                     }});
  residual.zero_sign = ZeroSign::of_exact;
  residual.is_side_output = true;
  return residual;
}

Way fused_outputs(const Problem& problem, const FusedWay& choices, const Outputs& outputs,
                  const Declaration& declaration) {
  const auto steps = std::make_shared<const FusedSteps>(problem, choices, declaration);
  const std::vector<bool> overflowing = steps->overflowing_rows();
  Way way{.outputs = quantizer_outputs(
              problem,
              {std::bind_front(&FusedSteps::describe, steps), steps->ranges(overflowing), overflowing},
              outputs, declaration)};
  if (const TensorSpec* const residual = problem.find_output("residual_out"))
    way.outputs.push_back(residual_output(*residual, steps, declaration));
  return way;
}

// False if a scale that the kernel chose depends on several rows.
bool has_independent_rows(const Problem& problem) {
  return problem.find_output("tensor_scale") == nullptr &&
         (problem.find_output("scale") == nullptr || problem.block("block").rows == 1);
}

// The problem of the rows in which a verdict has its examples, and of a few that are spread over the output.
Subproblem sample_of_rows(const Problem& problem, const Verdict& failed) {
  constexpr int64_t kSpreadRows = 4;
  const TensorSpec& out = *problem.find_output("out");
  std::set<int64_t> rows;
  for (int64_t i = 0; i < kSpreadRows; ++i) rows.insert(i * out.matrices() * out.rows() / kSpreadRows);
  for (const Mismatch& example : failed.mismatches) {
    const Shape at = position_of(example.got);
    rows.insert((at.size() > 2 ? at[0] * out.rows() : 0) + at.end()[-2]);
  }
  const Block block = problem.block("block");
  const auto cut = [&](const TensorSpec& spec) {
    RowStarts starts;
    for (const int64_t row : rows)
      starts.push_back(spec.name == "scale" ? block.scale_index(out, row, 0) : row * spec.columns());
    return starts;
  };
  Subproblem sample(problem, problem.op, "");
  sample.problem.attributes["block"] = Block{1, block.columns}.text();
  for (const Tensor& input : problem.inputs) {
    const TensorSpec& spec = input.spec();
    if (spec.name == "x" || spec.name == "residual" || spec.name == "scale") {
      sample.take(input, spec.name, {std::ssize(rows), spec.columns()}, cut(spec));
    } else {
      sample.share(spec.name);
    }
  }
  for (const TensorSpec& spec : problem.outputs)
    sample.give(spec, {std::ssize(rows), spec.columns()}, cut(spec));
  return sample;
}

}  // namespace

Tensor fused_values(const Problem& problem) {
  Tensor values({"x", &kF32, problem.find_output("out")->shape});
  int64_t index = 0;
  for (const RealRange& range : FusedSteps(problem, {}, {}).ranges())
    values.set_code(index++, rounded_code((range.low + range.high) / 2, {&kF32}));
  return values;
}

Reference fused_quantize_reference(const Problem& problem, const Outputs& outputs,
                                   const Declaration& declaration) {
  constexpr int64_t kRowsWorthASample = 16;
  const std::vector<FusedWay> ways = ways_of(problem, declaration);
  Reference reference{.ways = ways.size(), .way = [&, ways](size_t number) {
                        return fused_outputs(problem, ways[number], outputs, declaration);
                      }};
  const TensorSpec& out = *problem.find_output("out");
  if (out.size() >= kRowsWorthASample * out.columns() && has_independent_rows(problem))
    reference.sample = [&](const Verdict& failed) { return sample_of_rows(problem, failed); };
  return reference;
}

void compute_fused_quantize(const Problem& problem, Outputs& outputs) {
  Problem plain = problem;
  plain.input("x") = fused_values(problem);
  compute_quantize(plain, outputs);
  if (find_output(outputs, "residual_out") == nullptr) return;
  const FusedSteps steps(problem, {}, {});
  Tensor& residual = output(outputs, "residual_out").tensor;
  for (int64_t i = 0; i < residual.size(); ++i)
    residual.set_code(i, rounded_code(steps.sum_at(i), {&residual.format()}));
}

}  // namespace fpconform
