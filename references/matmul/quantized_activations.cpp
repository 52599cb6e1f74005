#include "references/matmul/quantized_activations.h"

#include <cmath>
#include <deque>

#include "framework/keys/matmul.h"
#include "framework/keys/quantizer.h"
#include "references/check/checker.h"
#include "references/numerics/runs.h"
#include "references/quantize/quantize.h"

namespace fpconform {
namespace {

// The right f32 scales of a block lie this close together, unless they are subnormal.
constexpr double kShareOfLastBits = 0x1p-20;

RealRange values_in(const Acceptance& set, const Format& format) {
  return {decode(format, code_at(format, set.low)), decode(format, code_at(format, set.high))};
}

// Returns the call of a quantizer that the matmul makes within itself.
Problem quantizer_within(const Problem& matmul, const Activations& activations) {
  const Tensor& a = matmul.input("a");
  const int64_t depth = a.spec().columns();
  Shape shape = a.spec().shape;
  Block block = activations.block;
  if (activations.blocks != ActivationBlocks::sized) block = {1, depth};
  if (activations.blocks == ActivationBlocks::tensor) {
    shape = {a.size() / depth, depth};
    block.rows = shape.front();
  }
  const bool has_blocks = matmul.find_input("scale_b") != nullptr || matmul.find_input("zero_b") != nullptr;
  if (activations.blocks == ActivationBlocks::as_b && has_blocks)
    block.columns = matmul.block("block_b").columns;
  block.columns = std::min(block.columns, depth);

  Problem problem{"quantize",
                  {{"block", block.text()}, {"scale_rule", std::string(name_of(activations.rule))}}};
  std::ranges::copy(a.bytes(), problem.add_input("x", a.format(), shape).bytes().begin());
  problem.add_out({activations.format, Rounding::nearest_even, Overflow::saturate}, shape);
  problem.add_output("scale", activations.scale == &kE8m0 ? kE8m0 : kF32, block.grid(shape));
  if (activations.rule == ScaleRule::range)
    problem.add_output("zero", *activations.format, block.grid(shape));
  return problem;
}

// The scales that are right for one block.
struct BlockScales {
  enum class Kind : uint8_t { usual, zeros, not_a_number, unjudged };

  Kind kind = Kind::usual;
  RealRange stored{1, 1};   // The sums are multiplied by one of these,
  RealRange divisor{1, 1};  // and the elements were divided by one of these.
};

BlockScales scales_from(const Expectation& expected, const Format& computed, const Activations& activations) {
  using enum BlockScales::Kind;
  const Acceptance& set = expected.set;
  if (!set.has_range() && activations.scale->has_nan()) return {not_a_number, {kNan, kNan}};
  if (!set.has_range()) return {unjudged};
  if (expected.unjudged == Unjudged::as_padding && !set.nan) return {zeros};
  // A NaN among the elements reaches the sums only if their format can hold it.
  if (expected.unjudged != Unjudged::never || (set.nan && !activations.format->has_nan())) return {unjudged};
  const RealRange unrounded = values_in(set, computed);
  const Acceptance codes = accept_between(unrounded.low, unrounded.high, {activations.scale});
  if (codes.nan || codes.high > activations.scale->max_code()) return {unjudged};
  const RealRange stored = values_in(codes, *activations.scale);
  const RealRange divisor = activations.rounds_scale_last ? unrounded : stored;
  // Division by a scale that has underflowed can give NaN.
  if (divisor.low == 0 && activations.format->has_nan()) return {unjudged};
  return {usual, stored, divisor};
}

// Asks the quantizer's reference about the elements under the least and the greatest right divisor, each with
// its least and greatest zero point. Rounding never reverses an order, so those give the ends of all codes.
class ActivationQuantizer {
 public:
  ActivationQuantizer(const Problem& matmul, const Declaration& declared)
      : activations_(declared.matmul->activations),
        declaration_(declared),
        problem_(quantizer_within(matmul, activations_)),
        block_(problem_.block("block")) {
    // A block of zeros adds nothing to a sum, whatever its scale is.
    declaration_.quantizer->zero_block = ZeroBlock::any;
    find_scales();
    add_choices(&RealRange::high);
    const auto has_two_divisors = [](const BlockScales& each) {
      return each.divisor.low < each.divisor.high;
    };
    if (std::ranges::any_of(scales_, has_two_divisors)) add_choices(&RealRange::low);
  }

  int64_t block_length() const { return block_.columns; }

  // Writes one row of the elements and of their scales.
  OpenRow quantize_row(int64_t row, Tensor& elements, Tensor& scales) const {
    const TensorSpec& spec = problem_.input("x").spec();
    const int64_t depth = spec.columns();
    const Region region{{row}, rows_between(0, depth)};
    RowExpectations expected;
    for (const Choice& choice : choices_) expected.push_back(choice.elements.expect(0, region, {}));
    OpenRow open;
    for (int64_t first = 0; first < depth; first += block_.columns) {
      const int64_t block = block_.scale_index(spec, row, first);
      const auto [kind, stored, divisor] = scales_[block];
      const int64_t end = std::min(depth, first + block_.columns);
      scales.set_code(
          (row * scales.spec().columns()) + (first / block_.columns),
          std::isnan(stored.high) ? scales.format().nan_code() : nearest_code(stored.high, scales.format()));
      open.is_unjudged = open.is_unjudged || kind == BlockScales::Kind::unjudged;
      if (kind != BlockScales::Kind::usual) continue;
      double squares = 0;
      for (int64_t k = first; k < end; ++k) {
        const RealRange codes = right_codes(expected, block, k, open);
        const double largest = std::fabs(codes.low) > std::fabs(codes.high) ? codes.low : codes.high;
        elements.set_code((row * depth) + k, rounded_code(largest, {&elements.format()}));
        squares += largest * largest;
        if (codes.low < codes.high && stored.high > 0)
          open.codes.push_back({k, (codes + RealRange{-largest, -largest}) * stored});
      }
      if (stored.low == stored.high) continue;
      const double share = (stored.high - stored.low) / stored.high;
      (share > kShareOfLastBits ? open.scales : open.last_bits).push_back({first, end, share});
      if (share <= kShareOfLastBits)
        open.norm_of_last_bits += squares * share * share * stored.high * stored.high;
    }
    open.norm_of_last_bits = std::sqrt(open.norm_of_last_bits);
    return open;
  }

 private:
  struct Choice {
    const Tensor* zeros;  // It is null unless the rule is `range`.
    OutputReference elements;
  };
  using RowExpectations = std::vector<std::unique_ptr<Expectations>>;

  bool has_zero_points() const { return activations_.rule == ScaleRule::range; }

  std::vector<Expectation> expected_of(const Outputs& chosen, std::string_view name) const {
    return expectations_of(quantize_reference, problem_, chosen, declaration_, name);
  }

  void find_scales() {
    Outputs outputs;
    for (const TensorSpec& spec : problem_.outputs) outputs.push_back({Tensor(spec)});
    // The reference reads from the scales whether a range was stretched to 0, as it is here.
    if (has_zero_points()) compute_quantize(problem_, outputs);
    for (const Expectation& each : expected_of(outputs, "scale"))
      scales_.push_back(scales_from(each, *problem_.find_output("scale")->format, activations_));
  }

  void add_choices(double RealRange::* end) {
    TensorSpec spec = *problem_.find_output("scale");
    if (!activations_.rounds_scale_last) spec.format = activations_.scale;
    Outputs chosen{{Tensor(spec)}};
    for (int64_t i = 0; i < std::ssize(scales_); ++i)
      chosen.front().tensor.set_code(i, nearest_code(scales_[i].divisor.*end, *spec.format));
    if (!has_zero_points()) return add_choice(std::move(chosen));
    chosen.push_back({Tensor(*problem_.find_output("zero"))});
    const std::vector<Expectation> zeros = expected_of(chosen, "zero");
    for (const auto rank : {&Acceptance::low, &Acceptance::high}) {
      for (int64_t i = 0; i < std::ssize(zeros); ++i)
        chosen.back().tensor.set_code(i, code_at(*activations_.format, zeros[i].set.*rank));
      add_choice(chosen);
    }
  }

  void add_choice(Outputs outputs) {
    const Outputs& kept = outputs_.emplace_back(std::move(outputs));
    choices_.push_back({has_zero_points() ? &output(kept, "zero").tensor : nullptr,
                        quantizer_outputs(problem_, {}, kept, declaration_).back()});
  }

  // Returns the right values of one element, less its zero point. Both ends are NaN if only NaN is right.
  RealRange right_codes(const RowExpectations& expected, int64_t block, int64_t k, OpenRow& open) const {
    RealRange codes{kInfinity, -kInfinity};
    for (size_t i = 0; i < choices_.size(); ++i) {
      const Expectation due = expected[i]->expect(0, k);
      open.is_unjudged = open.is_unjudged || due.unjudged == Unjudged::always;
      if (!due.set.has_range()) return {kNan, kNan};
      const RealRange values = values_in(due.set, *activations_.format);
      const double zero = choices_[i].zeros == nullptr ? 0 : choices_[i].zeros->value(block);
      codes = {std::min(codes.low, values.low - zero), std::max(codes.high, values.high - zero)};
    }
    return codes;
  }

  Activations activations_;
  Declaration declaration_;
  Problem problem_;
  Block block_;
  std::vector<BlockScales> scales_;
  std::deque<Outputs> outputs_;
  std::vector<Choice> choices_;
};

// Integers become floats that hold any difference of two of them. A kernel may then sum B's zero points apart
// from its elements, as it may beside any floats.
const Format& format_of_quantized(const Format* element) {
  if (!element->is_integer()) return *element;
  return element->bits() <= kBf16.fraction_bits + 1 ? kBf16 : kF32;
}

}  // namespace

QuantizedActivations quantize_activations(const Problem& problem, const Declaration& declaration) {
  const Activations& activations = declaration.matmul->activations;
  const ActivationQuantizer quantizer(problem, declaration);
  const TensorSpec& a = problem.input("a").spec();
  const Block block{1, quantizer.block_length()};
  QuantizedActivations quantized{problem, std::vector<OpenRow>(static_cast<size_t>(a.size() / a.columns()))};
  quantized.problem.attributes["block_a"] = block.text();
  Tensor& elements = quantized.problem.input("a") =
      Tensor({"a", &format_of_quantized(activations.format), a.shape});
  Tensor& scales = quantized.problem.add_input("scale_a", *activations.scale, block.grid(a.shape));
  for_each_row(a, [&](int64_t row) { quantized.rows[row] = quantizer.quantize_row(row, elements, scales); });
  return quantized;
}

}  // namespace fpconform
