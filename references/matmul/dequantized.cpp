#include "references/matmul/dequantized.h"

#include "references/matmul/expectations.h"
#include "references/matmul/replay.h"
#include "references/numerics/output_check.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// What a kernel rounds of one operand before it multiplies.
struct Roundings {
  bool entry = false;
  bool scale = false;
  bool product = false;
  bool product_in_f32_first = false;
};

std::vector<Roundings> roundings_for(Weights declared) {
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

std::pair<int64_t, int64_t> elements_of(const TensorSpec& spec, std::optional<int64_t> only_row) {
  if (!only_row) return {0, spec.size()};
  return {*only_row * spec.columns(), (*only_row + 1) * spec.columns()};
}

// An ordinary matmul of the operand that such a kernel has. With `only_row`, its other rows are left zero.
Problem lowered(const Problem& problem, const std::string& operand, const Format& narrow,
                const Roundings& way, std::optional<int64_t> only_row = std::nullopt) {
  const std::string scale_name = "scale_" + operand;
  const auto rounded = [&](bool wanted, double value) { return wanted ? round_to(value, narrow) : value; };
  Problem plain{problem.op, problem.attributes, {}, problem.outputs};
  for (const Tensor& input : problem.inputs) {
    const TensorSpec& spec = input.spec();
    if (spec.name == scale_name && way.product) continue;
    if (spec.name != operand && (spec.name != scale_name || !way.scale)) {
      plain.inputs.push_back(input);
      continue;
    }
    Tensor& values = plain.add_input(spec.name, way.product ? narrow : kF32, spec.shape);
    const Tensor* const scales = way.product ? problem.find_input(scale_name) : nullptr;
    const Block block = scales == nullptr ? Block{} : problem.block("block_" + operand);
    const auto [first, end] = elements_of(spec, spec.name == operand ? only_row : std::nullopt);
    for (int64_t i = first; i < end; ++i) {
      double value = rounded(spec.name == operand ? way.entry : way.scale, input.value(i));
      if (scales != nullptr)
        value *= rounded(way.scale,
                         scales->value(block.scale_index(spec, i / spec.columns(), i % spec.columns())));
      values.set_code(
          i, rounded_code(way.product_in_f32_first ? round_to(value, kF32) : value, {&values.format()}));
    }
  }
  return plain;
}

// True if each weight is 0 or its scale with a sign, and the activations' format holds every scale.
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

std::vector<Problem> ways_to_round(const Problem& problem, const Declaration& declaration,
                                   std::optional<int64_t> only_row_of_b = std::nullopt) {
  std::vector<Problem> ways;
  if (problem.input("b").format().is_codebook()) {
    std::vector<Roundings> roundings = roundings_for(declaration.accumulator.weights);
    // Where nothing is rounded, the first two stand for all: with the scale apart, and applied first.
    if (roundings.size() > 2 && has_exact_weights(problem)) roundings.resize(2);
    for (const Roundings& way : roundings)
      ways.push_back(lowered(problem, "b", problem.input("a").format(), way, only_row_of_b));
    return ways;
  }
  // None, the weights alone, or both; and the scales as they are, or rounded too.
  ways.push_back(problem);
  for (const bool rounds_scale : {false, true}) {
    const Roundings way{.scale = rounds_scale, .product = true, .product_in_f32_first = true};
    ways.push_back(lowered(problem, "b", *declaration.operands, way, only_row_of_b));
    ways.push_back(lowered(ways.back(), "a", *declaration.operands, way));
  }
  return ways;
}

// Widens the expectations of some rows, or sets them if there are none yet.
void add_expectations(const MatmulItem& item, const Rows& rows, std::vector<Expectation>& expected) {
  const int64_t n = item.stored_b().rows();
  const int64_t step = std::max<int64_t>((1 << 20) / item.depth(), 1);
  const bool is_first = expected.empty();
  expected.resize(rows.size() * static_cast<size_t>(n));
  for (int64_t first = 0; first < n; first += step) {
    const MatmulTerms terms(item, rows, rows_between(first, std::min(n, first + step)));
    MatmulExpectations expect(terms);
    for (int64_t i = 0; i < terms.a().rows(); ++i) {
      for (int64_t j = 0; j < terms.b().rows(); ++j) {
        Expectation& all = expected[(i * n) + first + j];
        const Expectation own = expect(i, j);
        all = is_first ? own : all.or_else(own);
      }
    }
  }
}

// One output refutes most of the problems that diagnosis asks about.
Verdict judge_likely_wrong_alone(const Problem& problem, const Output& out, const Declaration& declaration) {
  const TensorSpec& spec = out.tensor.spec();
  const int64_t line = out.likely_wrong / spec.columns();
  const int64_t column = out.likely_wrong % spec.columns();
  const int64_t item = line / spec.rows();
  std::optional<Expectation> expected;
  for (const Problem& way : ways_to_round(problem, declaration, (item * spec.columns()) + column)) {
    const MatmulTerms terms({way, item, declaration}, {line % spec.rows()}, {column});
    const Expectation own = MatmulExpectations(terms)(0, 0);
    expected = expected ? expected->or_else(own) : own;
  }
  OutputCheck check(out, problem.out_encoding());
  if (expected) check.add(out.likely_wrong, *expected);
  return check.finish();
}

}  // namespace

Problem with_plain_weights(const Problem& problem) { return lowered(problem, "b", kF32, {}); }

bool is_dequantized(const Problem& problem, const Declaration& declaration) {
  const bool is_scaled = problem.find_input("scale_a") != nullptr || problem.find_input("scale_b") != nullptr;
  return problem.input("b").format().is_codebook() || (is_scaled && declaration.operands != &kF32);
}

Verdict judge_dequantized_matmul(const Problem& problem, const Output& out, const Declaration& declaration) {
  constexpr int64_t kRowsAtOnce = 128;
  // The models of matrix units do not say how weights reach them.
  Declaration bounded = declaration;
  bounded.sums = SumCheck::bounded;
  if (out.needs_only_first_wrong) {
    if (Verdict glance = judge_likely_wrong_alone(problem, out, bounded); glance.failed()) return glance;
  }
  const std::vector<Problem> ways = ways_to_round(problem, declaration);

  const TensorSpec& spec = out.tensor.spec();
  const int64_t n = spec.columns();
  OutputCheck check(out, problem.out_encoding());
  for (int64_t item = 0; item < spec.matrices(); ++item) {
    const MatmulItem stored(problem, item, bounded);
    for (int64_t top = 0; top < spec.rows(); top += kRowsAtOnce) {
      std::vector<Expectation> expected;
      for (const Problem& way : ways)
        add_expectations({way, item, bounded}, rows_between(top, std::min(spec.rows(), top + kRowsAtOnce)),
                         expected);
      for (int64_t at = 0; at < std::ssize(expected); ++at) {
        check(stored.output_index(top, at), expected[at],
              [&] { return MatmulTerms(stored, {top + (at / n)}, {at % n}).describe(0, 0); });
      }
    }
  }
  Verdict verdict = check.finish();
  if (wants_sharp_tests(verdict, out, declaration)) {
    std::vector<ReplayableMatrices> replayable;
    replayable.reserve(ways.size());
    for (const Problem& way : ways) replayable.push_back(replayable_matmul(way, declaration));
    add_sharp_tests(replayable, out, problem.out_encoding(), verdict);
  }
  if (declaration.sums == SumCheck::bit_exact)
    verdict.why_weak =
        "bit-exact sums are demanded, but 4-bit weights have no model: they are only within their bound";
  return verdict;
}

}  // namespace fpconform
