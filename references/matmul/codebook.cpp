#include "references/matmul/codebook.h"

#include "references/matmul/expectations.h"
#include "references/numerics/output_check.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// What a kernel rounds to the activations' format before it multiplies.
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

// An ordinary matmul of the weights that such a kernel has.
Problem lowered(const Problem& problem, const Roundings& way) {
  const Format& narrow = problem.input("a").format();
  const auto rounded = [&](bool wanted, double value) { return wanted ? round_to(value, narrow) : value; };
  Problem plain{problem.op, problem.attributes, {}, problem.outputs};
  for (const Tensor& input : problem.inputs) {
    const TensorSpec& spec = input.spec();
    if (spec.name == "scale_b" && way.product) continue;
    if (spec.name != "b" && (spec.name != "scale_b" || !way.scale)) {
      plain.inputs.push_back(input);
      continue;
    }
    Tensor& values = plain.add_input(spec.name, way.product ? narrow : kF32, spec.shape);
    const Tensor* const scales = way.product ? problem.find_input("scale_b") : nullptr;
    const Block block = scales == nullptr ? Block{} : problem.block("block_b");
    for (int64_t i = 0; i < values.size(); ++i) {
      double value = rounded(spec.name == "b" ? way.entry : way.scale, input.value(i));
      if (scales != nullptr)
        value *= rounded(way.scale,
                         scales->value(block.scale_index(spec, i / spec.columns(), i % spec.columns())));
      values.set_code(
          i, rounded_code(way.product_in_f32_first ? round_to(value, kF32) : value, {&values.format()}));
    }
  }
  return plain;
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
        all = is_first ? own
                       : Expectation{all.set | own.set, all.exact,
                                     std::max(all.bound, std::fabs(own.exact - all.exact) + own.bound)};
      }
    }
  }
}

}  // namespace

Problem with_plain_weights(const Problem& problem) { return lowered(problem, {}); }

Verdict judge_codebook_matmul(const Problem& problem, const Output& out, const Declaration& declaration) {
  constexpr int64_t kRowsAtOnce = 128;
  // The models of matrix units do not say how weights reach them.
  Declaration bounded = declaration;
  bounded.sums = SumCheck::bounded;
  std::vector<Problem> ways;
  for (const Roundings& way : roundings_for(declaration.accumulator.weights))
    ways.push_back(lowered(problem, way));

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
  if (declaration.sums == SumCheck::bit_exact)
    verdict.why_weak =
        "bit-exact sums are demanded, but 4-bit weights have no model: they are only within their bound";
  return verdict;
}

}  // namespace fpconform
