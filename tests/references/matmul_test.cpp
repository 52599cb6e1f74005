#include "references/matmul/matmul.h"

#include <cmath>

#include "cases/values.h"
#include "framework/accumulator.h"
#include "operations/operation.h"
#include "references/matmul/definition.h"
#include "references/matmul/fast/tile_expectations.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::ElementsAre;
using testing::IsNan;

Problem dot_product(const std::vector<double>& a, const std::vector<double>& b, const Format& format = kE4m3,
                    const Format& out = kF32) {
  Problem problem{.op = "matmul"};
  add_values(problem, "a", format, {1, std::ssize(a)}, a);
  add_values(problem, "b", format, {1, std::ssize(a)}, b);
  problem.add_out({&out}, {1, 1});
  return problem;
}

void add_scale(Problem& problem, const std::string& operand, const Format& format, double value) {
  problem.attributes["block_" + operand] = shape_text(problem.input(operand).spec().shape);
  add_values(problem, "scale_" + operand, format, {1, 1}, {value});
}

Expectation expect(const Problem& problem, const std::string& accumulator = "fp32") {
  const Declaration declaration = declared({{"accumulator", accumulator}});
  return define_matmul_output(MatmulTerms(problem, 0, declaration), 0, 0);
}

std::vector<double> accepted(const Problem& problem, const std::string& accumulator = "fp32") {
  return values_in(expect(problem, accumulator).set, *problem.outputs[0].format);
}

template <class Range>
auto any_of(const Range& range, Random& random) {
  return range[static_cast<size_t>(random.below(std::ssize(range)))];
}

// Any formats, scales and epilogue. `reach` says how far from 1 the numbers lie, and few bits make sums
// exact.
Problem random_problem(Random& random, int reach, int bits) {
  const auto fill = [&](Tensor& tensor) {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const double significand = random.between(tensor.size() > 4 ? 0 : 1, 1 << bits) * power_of_two(-bits);
      const double magnitude = significand * power_of_two(random.between(-reach, reach));
      store(tensor, i, tensor.format().sign_bits == 0 ? magnitude : random.either_sign(magnitude));
    }
  };
  const Shape out{random.between(1, 3), random.between(1, 3)};
  const int64_t depth = random.between(1, 70);
  const Block block{random.between(1, 2), any_of(std::array{1, 16, 32, 128}, random)};
  const Format* const scale = any_of(std::array<const Format*, 4>{nullptr, &kF32, &kE8m0, &kUe4m3}, random);
  Problem problem{.op = "matmul"};
  for (const auto& [name, rows] : {std::pair{std::string("a"), out[0]}, {"b", out[1]}}) {
    fill(problem.add_input(name, *any_of(kMxElementFormats, random), {rows, depth}));
    if (scale == nullptr) continue;
    problem.attributes["block_" + name] = block.text();
    fill(problem.add_input("scale_" + name, *scale, block.grid({rows, depth})));
  }
  for (const auto& [name, shape] :
       {std::pair{"alpha", Shape{1}}, {"c", out}, {"bias", {out[1]}}, {"scale_out", {1}}}) {
    if (random.coin()) fill(problem.add_input(name, kF32, shape));
  }
  problem.add_out({any_of(std::array{&kF32, &kBf16, &kF16, &kE4m3, &kE5m2}, random)}, out);
  return problem;
}

Problem random_problem(Random& random) {
  const int reach = any_of(std::array{0, 2, 8, 40, 120}, random);
  return random_problem(random, reach, any_of(std::array{1, 3, 23}, random));
}

// One of the many right f32 kernels: any order of K, any split of it, and scales before or after the product.
float sum_in_f32(const MatmulTerms& terms, int64_t i, int64_t j, Random& random) {
  std::vector<float> partial;
  for (size_t k = 0; k < terms.a().elements(i).size(); ++k) {
    const auto a = static_cast<float>(terms.a().elements(i)[k]);
    const auto b = static_cast<float>(terms.b().elements(j)[k]);
    const auto sa = static_cast<float>(terms.a().scales(i)[k]);
    const auto sb = static_cast<float>(terms.b().scales(j)[k]);
    partial.push_back(any_of(std::array{(a * sa) * (b * sb), a * b * sa * sb, (a * b) * (sa * sb)}, random));
  }
  while (partial.size() > 1) {
    const float last = partial.back();
    partial.pop_back();
    partial[static_cast<size_t>(random.below(std::ssize(partial)))] += last;
  }
  const auto [c, bias] = terms.addends(i, j);
  const float sum =
      (static_cast<float>(terms.alpha()) * partial[0]) + static_cast<float>(c) + static_cast<float>(bias);
  return sum * static_cast<float>(terms.scale_out());
}

// NVIDIA's units: cut each term of a block below its largest stored exponent, add, and cut the sum.
double sum_in_unit(const Problem& problem, const Accumulator& unit) {
  const auto cut = [](double value, int exponent) {
    return std::ldexp(std::trunc(std::ldexp(value, -exponent)), exponent);
  };
  const Tensor& a = problem.input("a");
  const Tensor& b = problem.input("b");
  const auto stored = [&](double value) { return std::max(std::ilogb(value), a.format().min_exponent()); };
  double sum = 0;
  for (int64_t first = 0; first < a.size(); first += unit.terms) {
    const int64_t end = std::min(a.size(), first + unit.terms);
    int largest = sum == 0 ? -1000 : std::ilogb(sum);
    for (int64_t k = first; k < end; ++k) {
      if (a.value(k) * b.value(k) != 0) largest = std::max(largest, stored(a.value(k)) + stored(b.value(k)));
    }
    sum = cut(sum, largest - unit.alignment_bits);
    for (int64_t k = first; k < end; ++k) sum += cut(a.value(k) * b.value(k), largest - unit.alignment_bits);
    if (sum != 0) sum = cut(sum, std::ilogb(sum) - unit.result_bits);
  }
  return sum;
}

TEST(Matmul, TheFastPathGivesTheSetOfTheDefinitionAndDecidesMostOutputs) {
  int outputs = 0;
  int64_t undecided = 0;
  for_many_seeds([&](uint64_t seed) {
    Random random(seed, "", 0);
    for (const Accumulator& accumulator : known_accumulators()) {
      const Problem problem = random_problem(random);
      Declaration declaration{accumulator};
      if (random.coin()) declaration.accumulator->promote_every = 32;
      const MatmulTerms terms(problem, 0, declaration);
      const Tile tile(terms, rows_between(0, terms.a().rows()), rows_between(0, terms.b().rows()),
                      Scan::quick);
      TileExpectations singly(tile, Demand::some);
      TileExpectations densely(tile, Demand::all);
      for (int64_t at = 0; at < problem.outputs[0].size(); ++at, ++outputs) {
        const auto [i, j] = std::div(at, terms.b().rows());
        const Acceptance due = define_matmul_output(terms, i, j).set;
        ASSERT_TRUE(singly.expect(i, j).set == due);
        ASSERT_TRUE(densely.expect(i, j).set == due);
      }
      undecided += std::max(singly.undecided(), densely.undecided());
    }
  });
  EXPECT_LT(undecided, 0.05 * outputs);
}

TEST(Matmul, F32ArithmeticInAnyOrderPasses) {
  for_many_seeds([](uint64_t seed) {
    Random random(seed, "", 0);
    for (int round = 0; round < 10; ++round) {
      const Problem problem = random_problem(random);
      const Declaration declaration;
      const MatmulTerms terms(problem, 0, declaration);
      const Encoding encoding = problem.out_encoding();
      const Acceptance computed = accept_rounded(sum_in_f32(terms, 0, 0, random), encoding, declaration);
      const Code code = computed.nan ? encoding.format->nan_code() : code_at(*encoding.format, computed.low);
      ASSERT_TRUE(define_matmul_output(terms, 0, 0).set.contains(*encoding.format, code));
    }
  });
}

TEST(Matmul, AUnitThatCutsItsTermsPassesAsItself) {
  for_many_seeds([](uint64_t seed) {
    Random random(seed, "", 0);
    const Format& format = *any_of(kFp8Formats, random);
    // Terms of one sign, many of them just too small to survive, lose the most.
    const int least = random.between(format.min_exponent() - 3, 0);
    std::vector<double> a(static_cast<size_t>(random.between(1, 200)));
    std::vector<double> b(a.size());
    for (double& value : a) value = random_magnitude(random, least, random.below(20) == 0 ? 6 : least + 1);
    for (double& value : b) value = random_magnitude(random, -6, random.below(20) == 0 ? 6 : -4);
    const Problem problem = dot_product(a, b, format);
    for (const char* name : {"hopper-fp8", "ada-fp8", "blackwell-fp8", "volta"}) {
      const Code code = nearest_code(sum_in_unit(problem, parse_accumulator(name)), kF32);
      ASSERT_TRUE(expect(problem, name).set.contains(kF32, code));
    }
  });
}

TEST(Matmul, ASumThatNoStepCanRoundHasOneRightValue) {
  EXPECT_THAT(accepted(dot_product({256, 0x1p-6}, {1, 1})), ElementsAre(256.015625));
  EXPECT_THAT(accepted(dot_product({128, 0x1p-6}, {1, 1}), "hopper-fp8"), ElementsAre(128.015625));
  EXPECT_GT(expect(dot_product({256, 0x1p-6}, {1, 1}), "hopper-fp8").bound, 0x1p-6);
}

TEST(Matmul, LongSumsAreExactOnANarrowUnitOnlyIfItPromotes) {
  const Problem ones = dot_product(std::vector<double>(32768, 1), {1});
  EXPECT_THAT(accepted(ones, "hopper-fp8:128"), ElementsAre(32768));
  EXPECT_TRUE(expect(ones, "hopper-fp8").set.contains(kF32, nearest_code(16384, kF32)));
}

TEST(Matmul, CancellationPast53BitsKeepsTheExactValue) {
  const Problem problem = dot_product({57344, 0x1p-16, -57344}, {57344, 0x1p-16, 57344}, kE5m2);
  EXPECT_EQ(expect(problem).exact, 0x1p-32);
}

TEST(Matmul, TheExtremeScaleBytesAreJudged) {
  Problem problem = dot_product({1.5}, {1}, kE4m3, kBf16);
  add_scale(problem, "a", kE8m0, 0x1p-127);
  add_scale(problem, "b", kE8m0, 0x1p127);
  EXPECT_THAT(accepted(problem), ElementsAre(1.5));

  Problem zeros = dot_product({0}, {0});
  add_scale(zeros, "a", kE8m0, kNan);
  EXPECT_THAT(accepted(zeros), ElementsAre(IsNan()));
}

TEST(Matmul, InfinitiesFollowIeee) {
  EXPECT_THAT(accepted(dot_product({kInfinity, 1}, {-1, 1}, kE5m2)), ElementsAre(-kInfinity));
  EXPECT_THAT(accepted(dot_product({kInfinity, 1}, {0, 1}, kE5m2)), ElementsAre(IsNan()));
  EXPECT_THAT(accepted(dot_product({kInfinity, kInfinity}, {-1, 1}, kE5m2)), ElementsAre(IsNan()));
}

TEST(Matmul, TheEpilogueAppliesInTheDocumentedOrder) {
  Problem problem = dot_product({2, 1}, {3, 1});
  add_values(problem, "alpha", kF32, {1}, {0.5});
  add_values(problem, "c", kF32, {1, 1}, {10});
  add_values(problem, "bias", kF32, {1}, {100});
  add_values(problem, "scale_out", kF32, {1}, {-2});
  EXPECT_THAT(accepted(problem), ElementsAre(-227));
}

TEST(Matmul, StrengthSaysWhatErrorWouldHaveBeenCaught) {
  const Problem problem = dot_product({1.5}, {1}, kE4m3, kBf16);
  const Strength strength = judge(problem, {output_with_values(problem.outputs[0], {1.5})}, {}).strength;
  EXPECT_EQ(strength.pinned, 1);
  EXPECT_NEAR(strength.caught_error(), 0x1p-8 / 1.5, 1e-12);
}

}  // namespace
}  // namespace fpconform
