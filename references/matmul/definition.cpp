#include "references/matmul/definition.h"

#include <cmath>
#include <limits>

#include "references/matmul/single_rounding.h"
#include "references/numerics/exact.h"

namespace fpconform {
namespace {

struct Sum {
  Exact value;
  Exact weight;  // the sum of the magnitudes, with subnormal elements raised to their floor
  int64_t nonzero = 0;
  int lowest = std::numeric_limits<int>::max();  // every term is a multiple of 2^lowest

  struct Factor {
    double value;
    double floor = 0;
  };

  void add(std::initializer_list<Factor> factors) {
    if (std::ranges::any_of(factors, [](const Factor& factor) { return factor.value == 0; })) return;
    Exact term(1.0);
    Exact term_weight(1.0);
    int term_lowest = 0;
    for (const Factor& factor : factors) {
      term = term * Exact(factor.value);
      term_weight = term_weight * Exact(std::max(std::fabs(factor.value), factor.floor));
      term_lowest += lowest_bit(factor.value);
    }
    value = value + term;
    weight = weight + term_weight;
    lowest = std::min(lowest, term_lowest);
    ++nonzero;
  }
};

Sum sum_of(const MatmulTerms& terms, int64_t i, int64_t j) {
  const MatmulOperand& a = terms.a();
  const MatmulOperand& b = terms.b();
  const double floor_a = terms.bound().weight_floor(a.format());
  const double floor_b = terms.bound().weight_floor(b.format());
  Sum sum;
  for (size_t k = 0; k < a.elements(i).size(); ++k) {
    sum.add({{a.elements(i)[k], floor_a},
             {a.scales(i)[k]},
             {b.elements(j)[k], floor_b},
             {b.scales(j)[k]},
             {terms.alpha()},
             {terms.scale_out()}});
  }
  for (const double addend : terms.addends(i, j)) sum.add({{addend}, {terms.scale_out()}});
  if (sum.nonzero != 0) sum.weight = sum.weight + Exact(terms.subnormal_weight());
  return sum;
}

// Returns true if no order of the kernel's additions can round, so that the bound is 0.
bool loses_no_bit(const Sum& sum, const MatmulTerms& terms, int64_t i, int64_t j) {
  if (sum.nonzero == 0) return true;
  const auto below = [](const Exact& value, int exponent) { return compare(value, Exact(1, exponent)) < 0; };
  return below(sum.weight, terms.bound().sum_limit(sum.lowest)) &&
         (below(sum.weight, terms.bound().chain_limit(sum.lowest)) ||
          terms.chains_are_exact(i, j, sum.lowest));
}

}  // namespace

Expectation define_matmul_output(const MatmulTerms& terms, int64_t i, int64_t j) {
  const TermRange range = terms.range_of(i, j);
  if (range.nonfinite != 0) return terms.expect_nonfinite(range);

  const Sum sum = sum_of(terms, i, j);
  const Encoding& encoding = terms.encoding();
  const bool exact = range.underflow == 0 && loses_no_bit(sum, terms, i, j);
  const double relative = exact ? 0 : terms.bound().relative(sum.nonzero);
  if (std::isinf(relative)) return terms.expect_unbounded(sum.value.approximate());

  const SumOfTerms summary{sum.value.approximate(), sum.weight.approximate(), sum.nonzero, sum.lowest};
  if (!exact && may_round_once(terms, sum.nonzero) && terms.stays_in_range(range, relative)) {
    if (const std::optional<Expectation> once = expect_single_rounding(terms, i, j, summary)) return *once;
  }

  // What underflow adds may grow by the later roundings like any term.
  const Exact underflow(range.underflow);
  const Exact error = (Exact(relative) * (sum.weight + underflow)) + underflow;
  const Rounded low = round_unbounded(sum.value - error, *encoding.format, encoding.rounding);
  const Rounded high = round_unbounded(sum.value + error, *encoding.format, encoding.rounding);
  return terms.expect_between(low, high, summary, error.approximate(), range, relative);
}

Rounded round_matmul_output(const MatmulTerms& terms, int64_t i, int64_t j) {
  return round_unbounded(sum_of(terms, i, j).value, *terms.encoding().format, terms.encoding().rounding);
}

}  // namespace fpconform
