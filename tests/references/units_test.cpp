// The models of the matrix units, against known sums and against the bounds.

#include <fmt/format.h>

#include <cmath>

#include "cases/values.h"
#include "framework/accumulator.h"
#include "references/matmul/definition.h"
#include "references/matmul/model.h"
#include "tests/support.h"

namespace fpconform {
namespace {

TEST(Units, ThirteenBitsStopCountingOnesUnlessTheyArePromoted) {
  const std::vector<double> ones(32768, 1);
  const auto sum_on = [&](std::string_view name) {
    return decode(kF32, run_unit(parse_accumulator(name), {&kE4m3, ones}, {&kE4m3, ones}, 0));
  };
  EXPECT_EQ(sum_on("hopper-fp8"), 16384);
  EXPECT_EQ(sum_on("ada-fp8"), 16384);
  EXPECT_EQ(sum_on("cdna4"), 32768);
}

TEST(Units, AmpereAlignsToNoLessThanItsLeastExponent) {
  const std::array a{0x1p-70, -0x1p-79};
  const std::array b{0x1p-70, 0x1p-79};
  EXPECT_EQ(run_unit(parse_accumulator("ampere"), {&kBf16, a}, {&kBf16, b}, 0), 0x200U);
}

TEST(Units, TheFp4InstructionsKeep35BitsBelowTheirScales) {
  // Two runs cancel under scales of 1, and a third has one product under a small scale.
  const auto sum_with = [](double small, std::string_view unit) {
    std::vector<double> a(64);
    std::vector<double> scales(64, 1);
    const std::vector<double> ones(64, 1);
    a[0] = 6;
    a[16] = -6;
    a[32] = 1.5;
    std::fill_n(scales.begin() + 32, 32, small);
    return decode(kF32, run_unit(parse_accumulator(unit), {&kE2m1, a, scales}, {&kE2m1, ones, ones}, 0));
  };
  EXPECT_EQ(sum_with(0x1p-34, "blackwell-fp4"), 0x3p-35);
  EXPECT_EQ(sum_with(0x1p-35, "blackwell-fp4"), 0x1p-35);
  EXPECT_EQ(sum_with(0x1p-36, "blackwell-fp4"), 0);
}

// Climbs from random sums to those on which a unit errs most, as a share of the bound of `declared`.
class WorstCaseSearch {
 public:
  WorstCaseSearch(const std::string& unit, const std::string& declared)
      : unit_(parse_accumulator(unit)), declaration_{parse_accumulator(declared)}, random_(1, unit, 0) {}

  double closest(const Format& format, int64_t depth, int steps) {
    Problem problem{.op = "matmul"};
    for (const char* name : {"a", "b"}) {
      Tensor& operand = problem.add_input(name, format, {1, depth});
      // One small code throughout, so that the errors of all terms can point one way.
      const Code small = random_finite_code(format, random_) & (format.magnitude_mask() / 2);
      for (int64_t k = 0; k < depth; ++k) operand.set_code(k, small);
    }
    problem.add_input("c", kF32, {1, 1});
    problem.add_out({&kF32}, {1, 1});
    double best = 0;
    for (int step = 0; step < steps; ++step) {
      Problem changed = problem;
      mutate(changed);
      const double share = share_of_bound(changed);
      if (share < best) continue;
      best = share;
      problem = std::move(changed);
    }
    return best;
  }

  int outside() const { return outside_; }

 private:
  void mutate(Problem& problem) {
    const int64_t depth = problem.inputs[0].size();
    const int64_t first = random_.below(depth);
    const int64_t end = random_.below(4) == 0 ? depth : first + 1;
    const int64_t which = random_.between(1, 7);
    for (size_t i = 0; i < 2; ++i) {
      Tensor& operand = problem.inputs[i];
      const Code code = random_finite_code(operand.format(), random_);
      for (int64_t k = first; (which >> i) % 2 == 1 && k < end; ++k) operand.set_code(k, code);
    }
    if (which == 4) store(problem.inputs[2], 0, random_.either_sign(random_magnitude(random_, -24, 24)));
  }

  double share_of_bound(const Problem& problem) {
    const MatmulTerms terms(problem, 0, declaration_);
    const Expectation due = define_matmul_output(terms, 0, 0);
    const double got = MatmulModel(terms, unit_).output(0, 0);
    if (!due.set.contains(kF32, rounded_code(got, {&kF32}))) ++outside_;
    return due.bound == 0 || std::isinf(got) ? 0 : std::fabs(got - due.exact) / due.bound;
  }

  Accumulator unit_;
  Declaration declaration_;
  Random random_;
  int outside_ = 0;
};

class EachUnit : public testing::TestWithParam<std::string> {};

// docs/evidence.md has the shares that this prints.
TEST_P(EachUnit, ASearchForItsWorstCaseStaysWithinItsBound) {
  const Accumulator unit = parse_accumulator(GetParam());
  std::vector formats{&kE4m3, &kE5m2};
  if (unit.design.engine == Engine::cdna3) formats = {&kE4m3Fnuz, &kE5m2Fnuz};
  if (unit.design.is_16_bit && unit.design.engine == Engine::fused) formats.push_back(&kF16);
  WorstCaseSearch search(GetParam(), GetParam());
  double closest = 0;
  for (const Format* format : formats) {
    for (const int64_t depth : {4, 16, 32, 64})
      closest = std::max(closest, search.closest(*format, depth, 1500));
  }
  fmt::print("{} reaches {:.0f}% of its bound\n", GetParam(), 100 * closest);
  EXPECT_EQ(search.outside(), 0);
  EXPECT_LE(closest, 1);
  EXPECT_GT(closest, 0.1);
}

INSTANTIATE_TEST_SUITE_P(Units, EachUnit, testing::ValuesIn(unit_names()), name_of_parameter);

TEST(Units, TheSearchLeavesABoundThatIsTooTight) {
  WorstCaseSearch search("hopper-fp8", "blackwell-fp8");
  EXPECT_GT(search.closest(kE4m3, 32, 200), 1);
  EXPECT_GT(search.outside(), 0);
}

}  // namespace
}  // namespace fpconform
