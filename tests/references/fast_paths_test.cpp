// The fast paths against the plain ones, on each instruction set.

#include <hwy/highway.h>

#include "cases/values.h"
#include "engine/run/selection.h"
#include "framework/accumulator.h"
#include "framework/float_environment.h"
#include "operations/operation.h"
#include "references/attention/attention.h"
#include "references/attention/head_bound.h"
#include "references/attention/products.h"
#include "references/attention/softmax_replay.h"
#include "references/check/builders.h"
#include "references/check/output_check.h"
#include "references/check/proof.h"
#include "references/check/sharp.h"
#include "references/convert/convert.h"
#include "references/matmul/definition.h"
#include "references/matmul/fast/tile_brackets.h"
#include "references/matmul/fast/tile_estimates.h"
#include "references/matmul/fast/tile_expectations.h"
#include "references/matmul/float_sums.h"
#include "references/matmul/model.h"
#include "references/matmul/replay.h"
#include "references/numerics/rounding.h"
#include "tests/drawn_families.h"
#include "tests/support.h"

#ifdef FPCONFORM_X86_VECTORS
#include <xmmintrin.h>
#endif

namespace fpconform {
namespace {

using InstructionSet = std::pair<int64_t, Vectors>;  // Highway's target, and what may be used beside it

class EachSet : public testing::TestWithParam<InstructionSet> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam().first);
    limit_vectors(GetParam().second);
    if (GetParam().second == Vectors::amx
            ? !can_use_amx()
            : GetParam().second == Vectors::avx512_vnni && best_vectors() != Vectors::avx512_vnni)
      GTEST_SKIP() << "this processor lacks it";
  }
  void TearDown() override {
    hwy::SetSupportedTargetsForTest(0);
    limit_vectors(Vectors::amx);
  }

  // Each set gets other data.
  static Random random_of(uint64_t seed) {
    return {seed, "", static_cast<int>(GetParam().first % 101) + static_cast<int>(GetParam().second)};
  }
};

std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) sets.emplace_back(target, Vectors::avx512);
  for (const Vectors more : {Vectors::avx512_vnni, Vectors::amx}) sets.emplace_back(sets.front().first, more);
  return sets;
}

INSTANTIATE_TEST_SUITE_P(FastPaths, EachSet, testing::ValuesIn(instruction_sets()),
                         [](const auto& each) -> std::string {
                           if (each.param.second == Vectors::avx512) return hwy::TargetName(each.param.first);
                           return each.param.second == Vectors::amx ? "AMX" : "VNNI";
                         });

auto figures_of(const Verdict& verdict) {
  const Strength& own = verdict.strength;
  return std::tuple(verdict.wrong, verdict.findings, verdict.where, own.outputs, own.pinned, own.nonzero,
                    own.accept_zero);
}

void assert_same_figures(const Verdict& fast, const Verdict& due) {
  ASSERT_TRUE(figures_of(fast) == figures_of(due));
  const auto caught = [](const Verdict& verdict) { return std::min(verdict.strength.caught_error(), 1e9); };
  ASSERT_TRUE(std::fabs(caught(fast) - caught(due)) <= (1e-6 * caught(due)) + 1e-12);
}

// Moves a few outputs or many: by a code or two, by more, to zero or to NaN.
void spoil(Tensor& out, Random& random) {
  for (int64_t count = random.below(3) == 0 ? out.size() : random.between(0, 6); count > 0; --count) {
    const int64_t at = random.below(out.size());
    const int step = random.coin() ? random.between(-2, 2) : random.between(3, 100);
    const Code moved =
        (out.code(at) + static_cast<Code>(step)) & static_cast<Code>(out.format().code_count() - 1);
    out.set_code(at, random.below(8) != 0 ? moved
                                          : std::array{Code{0}, out.format().sign_mask(),
                                                       out.format().nan_code()}[random.below(3)]);
  }
}

// The checker takes no shortcut when it is told which outputs to ignore, even if those are none.
Verdict verdict_of_single_outputs(const Problem& problem, const Outputs& outputs,
                                  const Declaration& declaration) {
  const std::vector<bool> none(output(outputs, "out").tensor.size());
  return judge(problem, outputs, declaration, {.runs_sharp_tests = false, .ignored = &none});
}

void expect_the_verdict_of_single_outputs(const Problem& problem, const Outputs& outputs,
                                          const Declaration& declaration, int64_t& wrong) {
  const Verdict fast = judge(problem, outputs, declaration, {.runs_sharp_tests = false});
  const Verdict due = verdict_of_single_outputs(problem, outputs, declaration);
  wrong += due.wrong;
  const std::vector<Expectation> each = expectations(problem, outputs, declaration);
  const Output& out = output(outputs, "out");
  int64_t outside = 0;
  for (int64_t i = 0; i < out.tensor.size(); ++i) outside += out.is_in(each.at(i).set, i) ? 0 : 1;
  ASSERT_TRUE(outputs.size() == 1 ? outside == due.wrong : outside <= due.wrong);
  assert_same_figures(fast, due);
  ASSERT_TRUE(fast.mismatches.size() == due.mismatches.size());
  if (due.wrong == 0 || find_operation(problem.op).uses_accumulator) return;
  ASSERT_TRUE(fast.largest_error == due.largest_error);
  ASSERT_TRUE(fast.first_wrong_tensor->errors == due.first_wrong_tensor->errors);
}

// Ordinary data, sparse data or small integers, whose rows may repeat.
Problem problem_for_tiles(Random& random, const Shape& out) {
  const int64_t depth = random.coin() ? random.between(1, 64) : random.between(400, 700);
  const int64_t period = random.coin() ? random.between(1, 16) : 1000;
  const bool integers = random.below(3) == 0;
  const int64_t sparseness = std::array{1, 1, 2, 30}[random.below(4)];
  const int reach = std::array{0, 0, 3, 8, 20, 70}[random.below(6)];
  const Format* const scale =
      std::array<const Format*, 5>{nullptr, &kF32, &kF32, &kE8m0, &kUe4m3}[random.below(5)];
  const Block block{1, std::array{32, 32, 128}[random.below(3)]};
  const auto fill = [&](Tensor& tensor, const auto& draw) {
    const int64_t repeat = period * tensor.spec().columns();
    for (int64_t i = 0; i < tensor.size(); ++i)
      store(tensor, i, i < repeat ? draw() : tensor.value(i - repeat));
  };
  Problem problem{.op = "matmul"};
  for (const auto& [name, rows] : {std::pair{std::string("a"), out[0]}, {"b", out[1]}}) {
    constexpr std::array kFormats{&kE4m3, &kE4m3, &kE5m2, &kE2m1, &kE3m2, &kE4m3Fnuz, &kBf16, &kF16};
    Tensor& data = problem.add_input(name, *kFormats[random.below(name == "a" ? 6 : std::ssize(kFormats))],
                                     {rows, depth});
    fill(data, [&] {
      return (random.below(sparseness) == 0 ? 1 : 0) *
             (integers ? random.between(-3, 3) : 2 * random.normal());
    });
    for (const double special : {kNan, kInfinity, -kInfinity}) {
      if (random.below(12) == 0)
        data.set_code(random.below(data.size()), rounded_code(special, {&data.format()}));
    }
    if (scale == nullptr) continue;
    problem.attributes["block_" + name] = block.text();
    fill(problem.add_input("scale_" + name, *scale, block.grid({rows, depth})),
         [&] { return random_magnitude(random, -reach, reach); });
  }
  for (const auto& [name, shape] :
       {std::pair{"alpha", Shape{1}}, {"c", out}, {"bias", {out[1]}}, {"scale_out", {1}}}) {
    if (random.below(6) == 0) fill(problem.add_input(name, kF32, shape), [&] { return random.normal(); });
  }
  problem.add_out({std::array{&kF32, &kBf16, &kBf16, &kF16, &kE4m3}[random.below(5)], Rounding::nearest_even,
                   random.below(4) == 0 ? Overflow::saturate : Overflow::nonfinite},
                  out);
  return problem;
}

Declaration declaration_for_tiles(Random& random) {
  Declaration declaration{parse_accumulator(
      std::array{"fp32", "fp32", "hopper-fp8", "hopper-fp8:128", "cdna4", "cdna3"}[random.below(6)])};
  if (random.below(8) == 0) declaration.set("split_sums", "f16");
  if (random.below(8) == 0) declaration.set("scale_order", "ratio");
  return declaration;
}

TEST_P(EachSet, TilesGiveTheVerdictOfTheDefinition) {
  int64_t wrong = 0;
  for_many_seeds([&](uint64_t seed) {
    Random random = random_of(seed);
    const Problem problem = problem_for_tiles(random, {random.between(1, 8), random.between(1, 8)});
    const Declaration declaration = declaration_for_tiles(random);
    Output out = compute(problem).front();
    spoil(out.tensor, random);

    OutputCheck defined(out, problem.out_encoding());
    const MatmulTerms terms(problem, 0, declaration);
    for (int64_t at = 0; at < out.tensor.size(); ++at)
      defined.add(at, define_matmul_output(terms, at / terms.b().rows(), at % terms.b().rows()));
    const Verdict due = defined.finish();
    wrong += due.wrong;
    for (const SumMethod method : {SumMethod::dense, SumMethod::bracketed_by_class})
      assert_same_figures(prove(float_sums(problem, declaration, method), out), due);
  });
  EXPECT_GT(wrong, 20);
}

bool holds(const Brackets& own, int64_t j, const Expectation& due) {
  const double low = due.exact - due.bound;
  const double high = due.exact + due.bound;
  return std::fabs(own.exact[j] - due.exact) <= own.error_bound[j] && own.outer_low[j] <= low &&
         low <= own.inner_low[j] && own.inner_high[j] <= high && high <= own.outer_high[j];
}

TEST_P(EachSet, BracketsHoldTheIntervalOfTheDefinition) {
  int64_t bracketed = 0;
  int64_t narrowed = 0;
  for_many_seeds([&](uint64_t seed) {
    Random random = random_of(seed);
    const Problem problem = problem_for_tiles(random, {random.between(1, 3), random.between(1, 8)});
    const Declaration declaration = declaration_for_tiles(random);
    const MatmulTerms terms(problem, 0, declaration);
    if (!can_bracket(terms)) return;
    const Tile tile(terms, rows_between(0, terms.a().rows()), rows_between(0, terms.b().rows()), Scan::full);
    TileBrackets bracketer(tile);
    Brackets own;
    for (int64_t i = 0; i < tile.height(); ++i) {
      bracketer.bracket(i, 0, tile.width(), own);
      for (int64_t j = 0; j < tile.width(); ++j) {
        if (!std::isfinite(own.exact[j])) continue;
        ++bracketed;
        const Expectation due = define_matmul_output(terms, i, j);
        ASSERT_TRUE(holds(own, j, due));
        narrowed += bracketer.narrow(j, own) ? 1 : 0;
        ASSERT_TRUE(holds(own, j, due));
      }
    }
  });
  EXPECT_GT(bracketed, 300);
  EXPECT_GT(narrowed, 100);
}

TEST_P(EachSet, LargerTilesGiveTheVerdictOfSingleOutputs) {
  int64_t wrong = 0;
  for_many_seeds([&](uint64_t seed) {
    Random random = random_of(seed);
    const Problem problem = problem_for_tiles(
        random, random.below(8) == 0 ? Shape{4, 270} : Shape{random.between(32, 40), random.between(32, 40)});
    Outputs outputs = compute(problem);
    spoil(outputs[0].tensor, random);
    if (random.below(8) == 0) outputs[0].unwritten.resize(static_cast<size_t>(outputs[0].tensor.size()));
    for (size_t i = 0; i < outputs[0].unwritten.size(); i += 3) outputs[0].unwritten[i] = true;
    expect_the_verdict_of_single_outputs(problem, outputs, declaration_for_tiles(random), wrong);
  });
  EXPECT_GT(wrong, 1000);
}

TEST_P(EachSet, GeneratedCasesGetTheVerdictOfSingleOutputs) {
  static const std::vector<Case> cases = select_cases(
      {"quantize", "convert", "rmsnorm-quantize", "silu-mul-quantize", "matmul/*nf4*", "matmul/*i8*"},
      Tier::smoke, {});
  int64_t wrong = 0;
  for_many_seeds([&](uint64_t seed) {
    Random random = random_of(seed);
    for (int turn = 0; turn < 3; ++turn) {
      const Problem problem = cases[random.below(std::ssize(cases))].problem(1, 0);
      if (problem.is_stochastic()) continue;
      Outputs outputs = compute(problem);
      spoil(output(outputs, "out").tensor, random);
      expect_the_verdict_of_single_outputs(problem, outputs, {}, wrong);
    }
  });
  EXPECT_GT(wrong, 1000);
}

TEST_P(EachSet, GeneratedCasesOfUnlistedFamiliesGetTheVerdictOfThePlainPaths) {
  Random random = random_of(1);
  FamilyDraws draws(random);
  int64_t wrong = 0;
  int64_t defined = 0;
  for (int turn = 0; turn < 60; ++turn) {
    const std::vector<Case> cases =
        draws.cases_of(std::array{"matmul", "matmul", "convert", "quantize"}[turn % 4]);
    const Case& test = cases[random.below(std::ssize(cases))];
    SCOPED_TRACE(test.id);
    const Problem problem = test.problem(1, 0);
    if (problem.is_stochastic()) continue;
    Outputs outputs = compute(problem);
    ASSERT_FALSE(judge(problem, outputs, usual_choices()).failed());
    spoil(output(outputs, "out").tensor, random);
    const Declaration declaration = declared({{"accumulator.weights", "exact"}});
    expect_the_verdict_of_single_outputs(problem, outputs, declaration, wrong);
    if (problem.op != "matmul" || problem.input("a").format().is_integer() ||
        problem.input("b").format().is_integer())
      continue;
    const MatmulTerms terms(problem, 0, declaration);
    const std::vector<Expectation> each = expectations(problem, outputs, declaration);
    for (int pick = 0; pick < 8; ++pick, ++defined) {
      const int64_t at = random.below(terms.a().rows() * terms.b().rows());
      ASSERT_TRUE(each[at].set ==
                  define_matmul_output(terms, at / terms.b().rows(), at % terms.b().rows()).set);
    }
  }
  EXPECT_GT(wrong, 1000);
  EXPECT_GT(defined, 50);
}

Problem ordinary_matmul(int64_t m, int64_t n, int64_t k) {
  Random random(1, "ordinary", 0);
  Problem problem{.op = "matmul"};
  for (const auto& [name, rows] : {std::pair{std::string("a"), m}, {"b", n}}) {
    Tensor& data = problem.add_input(name, kE4m3, {rows, k});
    for (int64_t i = 0; i < data.size(); ++i) store(data, i, 80 * random.normal());
    problem.attributes["block_" + name] = "1x32";
    Tensor& scales = problem.add_input("scale_" + name, kE8m0, {rows, k / 32});
    for (int64_t i = 0; i < scales.size(); ++i) store(scales, i, power_of_two(random.between(-9, -7)));
  }
  problem.add_out({&kBf16}, {m, n});
  return problem;
}

// Counts how often a reference is asked for a very set.
class CountedExpectations final : public Expectations {
 public:
  CountedExpectations(std::unique_ptr<Expectations> counted, int64_t& asked)
      : counted_(std::move(counted)), asked_(asked) {}

  Expectation expect(int64_t i, int64_t j) override {
    ++asked_;
    return counted_->expect(i, j);
  }
  bool bracket(int64_t i, int64_t first, int64_t count, Brackets& brackets) override {
    return counted_->bracket(i, first, count, brackets);
  }
  bool narrow(int64_t at, Brackets& brackets) override { return counted_->narrow(at, brackets); }

 private:
  std::unique_ptr<Expectations> counted_;
  int64_t& asked_;
};

TEST_P(EachSet, BracketsSettleNearlyAllOfOrdinaryData) {
  const Problem problem = ordinary_matmul(96, 128, 2048);
  const Output out = compute(problem).front();
  const OutputReference plain = float_sums(problem, {}, SumMethod::bracketed);
  OutputReference counted = plain;
  cut_into_tiles(counted, 96, 128);
  int64_t asked = 0;
  counted.expect = [&](int64_t matrix, const Region& region, const Needs& needs) {
    return std::make_unique<CountedExpectations>(plain.expect(matrix, region, needs), asked);
  };
  const Verdict verdict = prove(counted, out);
  EXPECT_GT(asked, 0);
  EXPECT_LT(asked, out.tensor.size() / 100);
  EXPECT_FALSE(verdict.failed());
  EXPECT_EQ(verdict.strength.outputs, out.tensor.size());
}

TEST_P(EachSet, TheProofsProductsServeTheSharpTests) {
  const Problem problem = ordinary_matmul(200, 150, 1024);
  const Declaration declaration;
  const MatmulItem item(problem, 0, declaration);
  const Tile tile(item, rows_between(0, 200), rows_between(0, 150), Scan::full);
  BulkSums sums(tile);
  sums.add_squares(tile);
  TileEstimates in_bulk(tile, &sums);
  TileEstimates singly(tile, nullptr);
  const Estimates& estimated = in_bulk.estimate(7, 0, 150);
  const Estimates& exact = singly.estimate(7, 0, 150);
  for (int64_t j = 0; j < 150; ++j) {
    EXPECT_NEAR(estimated.norm[j] / exact.norm[j], 1, 0.02);
    EXPECT_NEAR(estimated.exact[j], exact.exact[j], exact.slack[j] / 8);
  }

  // Within the proven bound of a narrow unit, and far beyond its replays.
  const Declaration narrow{parse_accumulator("hopper-fp8:128")};
  Output out = compute(problem).front();
  for (int64_t at = int64_t{131} * 150; at < int64_t{132} * 150; ++at)
    store(out.tensor, at, 1.03 * out.tensor.value(at));
  const OutputReference reference = float_sums(problem, narrow, SumMethod::bracketed);
  SharpTests with_proof(reference, out.tensor, false);
  EXPECT_FALSE(prove(reference, out, {}, &with_proof).failed());
  const Suspects early = with_proof.search_of(0).finish();
  SharpTests without_proof(reference, out.tensor, false);
  without_proof.start_search(0);
  const Suspects alone = without_proof.search_of(0).run(*replayable_matmul(problem, narrow)(0));
  const auto rows_in = [](const Suspects& suspects) {
    Rows rows;
    for (const SuspectGroup& suspect : suspects.groups) {
      if (suspect.kind == "row") rows.push_back(suspect.region.rows.front());
    }
    return rows;
  };
  EXPECT_EQ(rows_in(early), Rows{131});
  EXPECT_EQ(rows_in(alone), Rows{131});
  EXPECT_EQ(early.accept_zero, alone.accept_zero);
}

TEST_P(EachSet, RoughEstimatesCountTheOutputsThatAcceptZeroExactly) {
  const Problem problem = ordinary_matmul(96, 128, 1024);
  const Declaration narrow{parse_accumulator("hopper-fp8:128")};
  const OutputReference reference = float_sums(problem, narrow, SumMethod::bracketed);
  const Region all{rows_between(0, 96), rows_between(0, 128)};
  const Tensor out = compute(problem).front().tensor;
  const auto count_by = [&](const std::function<void(SuspectSearch::Block&)>& fill) {
    SharpTests sharp(reference, out, false);
    sharp.start_search(0);
    SuspectSearch::Block block(sharp.search_of(0), all);
    fill(block);
    block.join();
    return sharp.search_of(0).finish().accept_zero;
  };
  int64_t asked = 0;
  EXPECT_TRUE(reference.expect(0, all, {.brackets = true})
                  ->estimate_roughly([&](const Estimator& rough, const Estimator& exact) {
                    const Estimator counted = [&](int64_t i, int64_t first, int64_t count) -> auto& {
                      asked += count;
                      return exact(i, first, count);
                    };
                    EXPECT_EQ(count_by([&](auto& block) { EXPECT_TRUE(block.take_if_calm(rough, counted)); }),
                              count_by([&](auto& block) { block.take_all(exact); }));
                    return true;
                  }));
  EXPECT_GT(asked, 10);
  EXPECT_LT(asked, out.size() / 100);
}

TEST_P(EachSet, RoughEstimatesBoundEachNorm) {
  int64_t bounded = 0;
  for_many_seeds([&](uint64_t seed) {
    Random random = random_of(seed);
    const Problem problem = problem_for_tiles(random, {2, 16});
    const Declaration declaration = declaration_for_tiles(random);
    const MatmulItem item(problem, 0, declaration);
    const Tile tile(item, rows_between(0, 2), rows_between(0, 16), Scan::full);
    const BulkSums sums(tile);
    TileEstimates roughly(tile, &sums);
    TileEstimates singly(tile, nullptr);
    const Estimates& rough = roughly.estimate(1, 0, 16);
    const Estimates& exact = singly.estimate(1, 0, 16);
    for (int64_t j = 0; j < 16; ++j) {
      if (!std::isfinite(exact.norm[j]) || !((*rough.understatements)[j] < 0x1p20)) continue;
      ++bounded;
      ASSERT_LE(rough.norm[j], 1.001 * exact.norm[j]);
      ASSERT_LE(exact.norm[j], 1.001 * rough.norm[j] * std::sqrt((*rough.understatements)[j]));
    }
  });
  EXPECT_GT(bounded, 500);
}

TEST_P(EachSet, OnlyATileWithASuspectNeedsItsSquares) {
  const Problem problem = ordinary_matmul(64, 64, 1024);
  const Declaration narrow{parse_accumulator("hopper-fp8:128")};
  const OutputReference reference = float_sums(problem, narrow, SumMethod::bracketed);
  const Region all{rows_between(0, 64), rows_between(0, 64)};
  const Tensor right = compute(problem).front().tensor;
  const auto is_calm_with = [&](const Region& wrong, double factor) {
    Tensor out = right;
    for (const int64_t row : wrong.rows) {
      for (const int64_t column : wrong.columns)
        store(out, (row * 64) + column, factor * out.value((row * 64) + column));
    }
    SharpTests sharp(reference, out, false);
    sharp.start_search(0);
    SuspectSearch::Block block(sharp.search_of(0), all);
    return reference.expect(0, all, {.brackets = true})
        ->estimate_roughly(std::bind_front(&SuspectSearch::Block::take_if_calm, &block));
  };
  EXPECT_TRUE(is_calm_with({}, 1));
  EXPECT_FALSE(is_calm_with({{40}, all.columns}, 1.005));
  EXPECT_FALSE(is_calm_with({all.rows, {9}}, 1.005));
  EXPECT_FALSE(is_calm_with({{63}, {63}}, 1.5));
}

TEST_P(EachSet, RunsDecodeAndRoundLikeSingleElements) {
  Random random = random_of(1);
  std::vector<const Format*> formats{&kI8, &kU8, &kI4, &kU4, &kNf4, &kBnbFp4, &kMxInt8};
  for (const char* name : {"ue5m3", "ue6m2", "ue5m11", "e4m11ieee", "e5m10fn", "e6m9ieee"})
    formats.push_back(&parse_format(name));
  for (int turn = 0; turn < 40; ++turn) formats.push_back(&drawn_float(random, 4, turn % 4 == 0 ? 12 : 8));
  formats.insert(formats.end(), kFloatFormats.begin(), kFloatFormats.end());
  const auto bits_of = [](double value) { return std::bit_cast<uint64_t>(std::isnan(value) ? kNan : value); };
  for (const Format* format : formats) {
    Tensor codes({"x", format, {std::clamp<int64_t>(format->code_count(), 64, 1 << 16)}});
    for (int64_t i = 0; i < codes.size(); ++i)
      codes.set_code(i, static_cast<Code>(format == &kF32 ? i * 65537 : i % format->code_count()));
    std::vector<float> values(static_cast<size_t>(codes.size()));
    for (int64_t first = 0; first < codes.size(); first += 37)
      decode_run(codes, first, std::min<int64_t>(37, codes.size() - first), &values[first]);
    for (int64_t i = 0; i < codes.size(); ++i)
      ASSERT_EQ(bits_of(values[i]), bits_of(codes.value(i))) << format->name << " " << i;
    if (format->bits() < 16) continue;

    std::vector<double> wide(values.begin(), values.end());
    const double half = power_of_two(-format->fraction_bits - 1);
    for (double& value : wide)
      value += std::array{0.0, half, -half, half / 3, 0.4}[random.below(5)] *
               (value == 0 ? 0 : power_of_two(std::clamp(leading_bit(value), -126, 127)));
    encode_run(wide.data(), codes.size(), codes, 0);
    std::vector rounded = wide;
    round_run(rounded.data(), codes.size(), *format);
    for (int64_t i = 0; i < codes.size(); ++i) {
      ASSERT_EQ(codes.code(i), rounded_code(wide[i], {format})) << format->name << " " << wide[i];
      ASSERT_EQ(bits_of(rounded[i]), bits_of(round_to(wide[i], *format))) << format->name << " " << wide[i];
    }
  }
}

#ifdef FPCONFORM_X86_VECTORS
TEST(FastPaths, KeepSubnormalsInAProgramThatFlushesThem) {
  constexpr unsigned kFlushesInputsAndResults = 0x8040;
  for (const Case& test : select_cases(
           {"convert/f32-bf16/rne-nosat/underflow", "quantize/f32-e4m3/mx32*", "matmul/e4m3-e4m3-bf16/mx32"},
           Tier::smoke, {})) {
    const Problem problem = test.problem(1, 0);
    const Outputs outputs = compute(problem);
    const Verdict due = judge(problem, outputs, {});
    const DefaultFloatEnvironment restored;
    _mm_setcsr(_mm_getcsr() | kFlushesInputsAndResults);
    EXPECT_EQ(figures_of(judge(problem, outputs, {})), figures_of(due)) << test.id;
    EXPECT_EQ(_mm_getcsr() & kFlushesInputsAndResults, kFlushesInputsAndResults);
  }
}
#endif

TEST_P(EachSet, TheVectorExponentialIsWithinItsError) {
  for (int step = -7070; step < 6000; ++step) {
    const double x = step * 0.1001;
    ASSERT_NEAR(vectorized([x] { return exp_in_lanes(x); }) / std::exp(x), 1, 0x1p-50) << x;
  }
  EXPECT_EQ(exp_in_lanes(0), 1);
  EXPECT_EQ(exp_in_lanes(-kInfinity), 0);
}

// Blocks of many queries and of one take other paths, and only the first skip keys by the tile.
TEST_P(EachSet, AQueryGetsTheSameBoundAloneAsInABlock) {
  Random random = random_of(1);
  for (const char* causal : {"none", "top-left", "bottom-right"}) {
    Problem problem{.op = "attention", .attributes = {{"causal", causal}}};
    for (const auto& [name, rows] : {std::pair{"q", 75}, {"k", 300}, {"v", 300}}) {
      Tensor& data = problem.add_input(name, kE4m3, {1, rows, 37});
      for (int64_t i = 0; i < data.size(); ++i) store(data, i, random.below(9) == 0 ? 0 : random.normal());
    }
    if (random.coin()) add_values(problem, "window", kF32, {1}, {140});
    problem.add_out({&kBf16}, {1, 75, 37});
    const Declaration declaration = declared({{"accumulator", "hopper-fp8"}, {"probabilities", "e4m3"}});
    const std::vector<Expectation> together = expectations(problem, {}, declaration);
    for (int64_t row = 0; row < 75; row += 2) {
      const Region region{{row}, rows_between(0, 37)};
      const auto alone = bound_of_head(problem, 0, declaration, region, {});
      alone->go_to(row);
      for (int64_t column = 0; column < 37; ++column) {
        const Expectation& own = together[(row * 37) + column];
        ASSERT_NEAR(alone->expect(column).exact, own.exact, 1e-13) << causal << " " << row;
        ASSERT_NEAR(alone->expect(column).bound, own.bound, 1e-9 * own.bound) << causal << " " << row;
      }
    }
  }
}

// With none, a few or most of the sums too long for f32. All are exact in float64.
TEST_P(EachSet, TheLogitsOfEightBitOperandsAreExact) {
  Random random = random_of(1);
  for (const double size : {0.25, 1.0, 3.0, 60.0}) {
    Problem problem{.op = "attention", .attributes = {{"causal", "none"}}};
    for (const auto& [name, rows] : {std::pair{"q", 21}, {"k", 140}, {"v", 140}}) {
      Tensor& data = problem.add_input(name, kE4m3, {1, rows, 100});
      for (int64_t i = 0; i < data.size(); ++i)
        store(data, i, random.normal() * (random.below(50) == 0 ? 0.01 : size));
    }
    problem.add_out({&kBf16}, {1, 21, 100});
    const HeadInputs head(problem, 0);
    const QueryBlock block(head, rows_between(0, 21), true);
    LogitSums logits(head, block, ElementMap::weight(0x1p-6), ElementMap::weight());
    for (const Strip& strip : block.strips) {
      std::vector<double> sums(strip.pairs);
      std::vector<double> weights(strip.pairs);
      logits.find(strip, sums.data(), weights.data());
      for (int64_t at = 0; at < strip.pairs; ++at) {
        const int64_t key = strip.first_key + (at / 21);
        double weight = 0;
        for (int64_t d = 0; d < 100; ++d)
          weight += weight_of(head.q.at(at % 21, d), 0x1p-6) * std::fabs(head.k.at(key, d));
        ASSERT_TRUE(sums[at] == head.product(at % 21, key) && weights[at] == weight) << size << " " << at;
      }
    }
  }
}

// One head. Its softmax may be flat or peaked, and its V may be far from zero, constant, mostly zero, or near
// either end of the range of f32.
Problem drawn_head(Random& random) {
  const int64_t queries = std::array{2, 5, 23, 85}[random.below(4)];
  const int64_t keys = random.between(1, random.coin() ? 40 : 300);
  const int64_t depth = random.between(1, 20);
  const int64_t columns = random.between(1, 19);
  const Format& format = random.coin() ? kE4m3 : kBf16;
  const double size = &format == &kBf16 ? std::array{1.0, 1.0, 1.0, 0x1p-120, 0x1p124}[random.below(5)] : 1;
  const double offset = std::array{0, 0, 4}[random.below(3)];
  const double spread = offset != 0 && random.coin() ? 0 : 1;
  const int64_t sparseness = std::array{1, 1, 20}[random.below(3)];
  Problem problem{.op = "attention", .attributes = {{"causal", random.coin() ? "none" : "bottom-right"}}};
  const auto add = [&](const char* name, const Shape& shape, const auto& draw) {
    Tensor& data = problem.add_input(name, format, shape);
    for (int64_t i = 0; i < data.size(); ++i) store(data, i, draw());
  };
  add("q", {1, queries, depth}, [&] { return random.normal(); });
  add("k", {1, keys, depth}, [&] { return random.normal(); });
  add("v", {1, keys, columns},
      [&] { return random.below(sparseness) == 0 ? size * (offset + (spread * random.normal())) : 0; });
  add_values(problem, "alpha", kF32, {1}, {std::array{0.25, 0.25, 2.0, 40.0}[random.below(4)]});
  if (random.coin()) add_values(problem, "scale_v", kF32, {1, 1, 1}, {-0.3});
  if (random.below(4) == 0) add_values(problem, "sinks", kF32, {1}, {1});
  problem.add_out({std::array{&kBf16, &kF16, &kF32}[random.below(3)]}, {1, queries, columns});
  return problem;
}

Declaration drawn_declaration_of_head(Random& random) {
  Properties keys{{"accumulator", std::array{"fp32", "fp32", "hopper", "fp16"}[random.below(4)]}};
  keys.emplace_back("probabilities", std::array{"f32", "f32", "bf16", "e4m3"}[random.below(4)]);
  if (random.coin()) keys.emplace_back("accumulator.weights", "exact");
  if (random.below(5) == 0) keys.emplace_back("split_sums", "f16");
  if (random.below(5) == 0) keys.emplace_back("scale_order", "after-rounding");
  return declared(keys);
}

Region all_of_head(const Problem& problem) {
  const TensorSpec& out = *problem.find_output("out");
  return {rows_between(0, out.rows()), rows_between(0, out.columns())};
}

TEST_P(EachSet, AttentionsBracketsHoldItsBoundAndAreNarrow) {
  int64_t known = 0;
  int64_t narrow = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    Random random = random_of(seed);
    const Problem problem = drawn_head(random);
    const Declaration declaration = drawn_declaration_of_head(random);
    const Region region = all_of_head(problem);
    const auto in_f32 = bound_of_head(problem, 0, declaration, region, {.brackets = true});
    const auto in_f64 = bound_of_head(problem, 0, declaration, region, {});
    Brackets brackets;
    for (const int64_t row : region.rows) {
      in_f32->go_to(row);
      in_f64->go_to(row);
      if (!in_f32->bracket(0, region.width(), brackets)) continue;
      for (const int64_t j : region.columns) {
        if (std::isnan(brackets.exact[j])) continue;
        const Expectation due = in_f64->expect(j);
        const double noise = 1e-12 * due.bound;
        ASSERT_TRUE(brackets.exact[j] == due.exact && due.unjudged == Unjudged::never) << seed;
        ASSERT_TRUE(brackets.inner_high[j] <= due.exact + (due.bound + noise)) << seed;
        ASSERT_TRUE(brackets.outer_high[j] >= due.exact + (due.bound - noise)) << seed;
        ++known;
        narrow += brackets.outer_high[j] - brackets.inner_high[j] <= due.bound / 100 ? 1 : 0;
      }
      // The first outputs that are asked for get sums of their own, and the later ones those of the block.
      const double due = in_f64->expect(0).bound;
      if (row % 4 == 0 && std::isfinite(due)) {
        ASSERT_NEAR(in_f32->expect(0).bound, due, 1e-12 * due) << seed;
      }
    }
  }
  EXPECT_GT(known, 15000);
  EXPECT_GT(narrow, known / 2);
}

TEST_P(EachSet, AttentionGetsTheVerdictOfSingleOutputs) {
  int64_t wrong = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random = random_of(seed);
    const Problem problem = drawn_head(random);
    Outputs outputs = compute(problem);
    spoil(output(outputs, "out").tensor, random);
    expect_the_verdict_of_single_outputs(problem, outputs, drawn_declaration_of_head(random), wrong);
  }
  EXPECT_GT(wrong, 500);
}

TEST_P(EachSet, AttentionsEstimatesAreNearItsTruths) {
  int64_t compared = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Random random = random_of(seed);
    const Problem problem = drawn_head(random);
    const Declaration declaration = declared({{"accumulator", "fp32"}});
    const Region region = all_of_head(problem);
    const auto head = replayable_attention(problem, declaration)(0);
    const std::vector<Truth> truths = head->replayer(region)->truths;
    const auto compare = [&](const Estimator& estimate) {
      for (const int64_t i : region.rows) {
        const Estimates& row = estimate(i, 0, region.width());
        for (const int64_t j : region.columns) {
          const Truth& due = truths[(i * region.width()) + j];
          ASSERT_TRUE(std::isnan(row.exact[j]) == std::isnan(due.exact)) << seed;
          if (std::isnan(due.exact)) continue;
          ASSERT_TRUE(std::fabs(row.exact[j] - due.exact) <= 1e-6 * due.slack) << seed;
          ASSERT_TRUE(std::fabs(row.norm[j] - due.norm) <= 1e-4 * due.norm) << seed;
          ASSERT_TRUE(std::fabs(row.slack[j] - due.slack) <= 1e-4 * due.slack) << seed;
          ++compared;
        }
      }
    };
    head->estimate(region, compare);
    const auto of_proof =
        bound_of_head(problem, 0, declaration, region, {.brackets = true, .estimates = true});
    for (const int64_t row : region.rows) of_proof->go_to(row);
    ASSERT_TRUE(of_proof->estimate(compare));
  }
  EXPECT_GT(compared, 10000);
}

// A head of this size gives the sharp tests their estimates from its proof, unless an input is not finite.
TEST(LargeAttention, TheSharpTestsFindARowThatIsWithinItsBound) {
  Random random(1, "", 0);
  Problem problem{.op = "attention", .attributes = {{"causal", "none"}}};
  for (const auto& [name, rows] : {std::pair{"q", 600}, {"k", 1024}, {"v", 1024}}) {
    Tensor& data = problem.add_input(name, kE4m3, {1, rows, 16});
    for (int64_t i = 0; i < data.size(); ++i) store(data, i, random.normal());
  }
  add_values(problem, "alpha", kF32, {1}, {0.25});
  problem.add_out({&kF32}, {1, 600, 16});
  const Declaration declaration = declared({{"accumulator", "fp32"}});
  for (const bool has_nan : {false, true}) {
    if (has_nan) problem.input("q").set_code(0, kE4m3.nan_code());
    Outputs outputs = compute(problem);
    EXPECT_FALSE(judge(problem, outputs, declaration).failed());
    Tensor& out = output(outputs, "out").tensor;
    const int64_t first = int64_t{555} * 16;
    for (int64_t at = first; at < first + 16; ++at) store(out, at, out.value(at) + 1e-4);
    const Verdict verdict = judge(problem, outputs, declaration);
    EXPECT_TRUE(verdict.rests_on_sharp_tests());
    EXPECT_THAT(verdict.where, testing::Contains(testing::HasSubstr("row 555")));
  }
}

TEST_P(EachSet, TheVectorConversionGivesTheCodeOfTheScalarOne) {
  for (const Case& test :
       select_cases({"convert/f32-e*m*/rne-*", "convert/f32-e3m4ieee/rne-*", "convert/f32-e1m6b48fn/rne-*",
                     "convert/f32-e6m1b15fnuz/rne-*", "convert/f32-e2m2ieee/rne-*"},
                    Tier::standard, {})) {
    const Problem problem = test.problem(1, test.parts - 1);
    const Tensor& x = problem.input("x");
    const Encoding encoding = problem.out_encoding();
    const Output out = compute(problem).front();
    for (int64_t i = 0; i < x.size(); ++i)
      ASSERT_EQ(out.tensor.code(i), rounded_code(x.value(i), encoding)) << test.id << " " << x.code(i);
  }
}

TEST_P(EachSet, RunsGiveTheVerdictOfSingleElements) {
  const std::vector<Case> sweeps = select_cases({"convert/f32-*/exhaustive"}, Tier::full, {});
  for_many_seeds([&](uint64_t seed) {
    Random random(seed, "", 0);
    const Encoding encoding = sweeps[random.below(std::ssize(sweeps))].problem(1, 0).out_encoding();
    // Across a tie, or the edge of a binade.
    const double edge = midpoint_above(*encoding.format, random.below(encoding.format->max_code() + 1));
    const Code tie = nearest_code(random.either_sign(edge), kF32);
    const Code middle = random.coin() ? tie : tie >> kF32.fraction_bits << kF32.fraction_bits;
    Problem problem{.op = "convert"};
    Tensor& x = problem.add_input("x", kF32, {9000});
    const Code first = middle - static_cast<Code>(random.below(x.size()));
    for (int64_t i = 0; i < x.size(); ++i) x.set_code(i, first + static_cast<Code>(i));
    problem.add_out(encoding, x.spec().shape);
    Outputs outputs = compute(problem);
    spoil(outputs[0].tensor, random);

    ASSERT_TRUE(figures_of(judge(problem, outputs, {})) ==
                figures_of(verdict_of_single_outputs(problem, outputs, {})));
  });
}

TEST_P(EachSet, TheVectorModelGivesTheBitsOfTheScalarOne) {
  for_many_seeds([](uint64_t seed) {
    Random random(seed, "", 0);
    const int64_t depth = random.between(1, 300);
    // The lanes run along whichever operand has more rows.
    const auto [m, n] = random.coin() ? std::pair(3, 19) : std::pair(19, 3);
    Problem problem{.op = "matmul"};
    for (const auto& [name, rows] : {std::pair{"a", m}, {"b", n}}) {
      Tensor& operand = problem.add_input(name, random.coin() ? kE4m3 : kE5m2, {rows, depth});
      const auto kept = static_cast<Code>(random.coin() ? 0xFF : 0x8F);
      for (int64_t i = 0; i < operand.size(); ++i)
        operand.set_code(i, random_finite_code(operand.format(), random) & kept);
      if (random.below(8) == 0) store(operand, 0, kInfinity);
    }
    problem.add_out({&kF32}, {m, n});
    const Declaration declaration{
        parse_accumulator(std::array{"hopper-fp8", "hopper-fp8:128", "ada-fp8"}[random.below(3)])};
    const MatmulTerms terms(problem, 0, declaration);
    const MatmulModel model(terms, *declaration.accumulator);
    ASSERT_TRUE(model.runs_in_lanes());
    const std::vector<double> values = model.outputs();
    for (int64_t at = 0; at < std::ssize(values); ++at) {
      const double due = model.output(at / n, at % n);
      ASSERT_TRUE(values[at] == due || (std::isnan(values[at]) && std::isnan(due)));
    }
  });
}

}  // namespace
}  // namespace fpconform
