// The models of the matrix units: against the bounds, as backends, and under the probe.

#include <fmt/format.h>

#include <cmath>

#include "cases/values.h"
#include "framework/accumulator.h"
#include "references/matmul/definition.h"
#include "references/matmul/model.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

TEST(Units, ThirteenBitsStopCountingOnesUnlessTheyArePromoted) {
  const std::vector<double> ones(32768, 1);
  const auto sum_on = [&](std::string_view name) {
    return decode(kF32, run_unit(*find_unit(name), {&kE4m3, ones}, {&kE4m3, ones}, 0, kF32));
  };
  EXPECT_EQ(sum_on("hopper-fp8"), 16384);
  EXPECT_EQ(sum_on("ada-fp8"), 16384);
  EXPECT_EQ(sum_on("cdna4"), 32768);
}

TEST(Units, AmpereAlignsToNoLessThanItsLeastExponent) {
  const std::array a{0x1p-70, -0x1p-79};
  const std::array b{0x1p-70, 0x1p-79};
  EXPECT_EQ(run_unit(*find_unit("ampere"), {&kBf16, a}, {&kBf16, b}, 0, kF32), 0x200U);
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
    return decode(kF32, run_unit(*find_unit(unit), {&kE2m1, a, scales}, {&kE2m1, ones, ones}, 0, kF32));
  };
  EXPECT_EQ(sum_with(0x1p-34, "blackwell-fp4"), 0x3p-35);
  EXPECT_EQ(sum_with(0x1p-35, "blackwell-fp4"), 0x1p-35);
  EXPECT_EQ(sum_with(0x1p-36, "blackwell-fp4"), 0);
}

TEST(Units, TheFp4ModelStaysWithinItsBoundAndDiffersFromTheFp8One) {
  const Words run{"run", "matmul/e2m1-e2m1-f32", "--backend", "model:blackwell-fp4", "--reproducers", ""};
  const Finished bounded = run_program(run);
  EXPECT_EQ(bounded.exit_code, 0) << bounded.out;
  EXPECT_GT(bounded.count("pass"), 100);
  EXPECT_EQ(run_program(run + Words{"--accumulator", "blackwell-fp8", "--bit-exact"}).exit_code, 1);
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
    if (!due.set.contains(kF32, nearest_code(got, kF32))) ++outside_;
    return due.bound == 0 ? 0 : std::fabs(got - due.exact) / due.bound;
  }

  Accumulator unit_;
  Declaration declaration_;
  Random random_;
  int outside_ = 0;
};

class EachUnit : public testing::TestWithParam<std::string> {};

// docs/evidence.md has the shares that this prints.
TEST_P(EachUnit, ASearchForItsWorstCaseStaysWithinItsBound) {
  const MatrixUnit& unit = *find_unit(GetParam());
  std::vector formats{&kE4m3, &kE5m2};
  if (unit.engine == Engine::cdna3) formats = {&kE4m3Fnuz, &kE5m2Fnuz};
  if (unit.is_16_bit && unit.engine == Engine::nvidia) formats.push_back(&kF16);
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

TEST_P(EachUnit, TheProbeNamesItFromItsOutputsAlone) {
  const Scratch scratch;
  const std::string file = scratch.path("found.toml");
  const Finished probed = run_program({"probe", "--backend", "model:" + GetParam(), "--to", file});
  ASSERT_EQ(probed.exit_code, 0) << probed.err;
  EXPECT_THAT(probed.out, testing::ContainsRegex("known unit +" + GetParam() + ", bit for bit"));
  const Finished run = run_program(
      {"run", "matmul/*/tensor/*", "--tier", "smoke", "--backend", "model:" + GetParam(), "--declare", file});
  EXPECT_EQ(run.exit_code, 0) << run.out;
  EXPECT_GT(run.count("pass"), 8);
}

std::vector<std::string> unit_names() {
  std::vector<std::string> names;
  for (const MatrixUnit& unit : matrix_units()) {
    if (unit.engine != Engine::nvidia_fp4) names.emplace_back(unit.name);
  }
  return names;
}

INSTANTIATE_TEST_SUITE_P(Units, EachUnit, testing::ValuesIn(unit_names()), [](const auto& each) {
  std::string name = each.param;
  std::ranges::replace(name, '-', '_');
  return name;
});

TEST(Units, TheSearchLeavesABoundThatIsTooTight) {
  WorstCaseSearch search("hopper-fp8", "blackwell-fp8");
  EXPECT_GT(search.closest(kE4m3, 32, 200), 1);
  EXPECT_GT(search.outside(), 0);
}

TEST(Probe, MeasuresAUnitsParameters) {
  const auto answers = [](const std::string& backend) {
    std::string text;
    for (const std::string& word : split(run_program({"probe", "--backend", backend}).out, ' '))
      text += word + " ";
    return text;
  };
  const auto has = [](const std::string& text) { return HasSubstr(text); };
  EXPECT_THAT(answers("model:ada-fp8"),
              AllOf(has("terms fused 16"), has("alignment bits 13"), has("result bits 13"),
                    has("sum rounding toward-zero"), has("no sign of it")));
  EXPECT_THAT(answers("model:hopper-fp8:128"),
              AllOf(has("terms fused 32"), has("promoted every 128"), has("hopper-fp8:128, bit for bit")));
  EXPECT_THAT(answers("model:blackwell-fp8"),
              AllOf(has("terms fused 32"), has("alignment bits 25"), has("result bits 23")));
  EXPECT_THAT(answers("cpu"), AllOf(has("nearest-even, once"), has("subnormal results kept"),
                                    has("floor; ceil; rceil; even"), has("known unit fp32")));
}

TEST(Probe, DeclaresAnUnknownUnitSoThatItPasses) {
  const Scratch scratch;
  const std::string file = scratch.path("found.toml");
  const std::string kernel = "faulty:sums-in-20-bits";
  EXPECT_THAT(run_program({"probe", "--backend", kernel, "--to", file}).out,
              HasSubstr("none gives these bits"));
  EXPECT_THAT(read_file(file), testing::ContainsRegex("result_bits = \"?20"));
  Words run{"run", "matmul/e4m3-e4m3-f32/tensor", "--backend", kernel, "--reproducers", ""};
  EXPECT_EQ(run_program(run).exit_code, 1);
  run.insert(run.end(), {"--declare", file});
  EXPECT_EQ(run_program(run).exit_code, 0);
}

TEST(BitExact, DemandsTheVeryBitsThatABoundLeavesOpen) {
  const auto exit_code = [](const std::string& backend, const Words& flags) {
    Words words{"run",           "matmul/e4m3-e4m3-f32/*/random",
                "--backend",     backend,
                "--accumulator", "hopper-fp8",
                "--reproducers", ""};
    words.insert(words.end(), flags.begin(), flags.end());
    return run_program(words).exit_code;
  };
  EXPECT_EQ(exit_code("model:hopper-fp8", {"--bit-exact"}), 0);
  EXPECT_EQ(exit_code("cpu", {}), 0);
  EXPECT_EQ(exit_code("cpu", {"--bit-exact"}), 1);
  EXPECT_EQ(exit_code("model:ada-fp8", {"--bit-exact"}), 1);
}

TEST(BitExact, NeedsAnAccumulatorWithAModel) {
  const Finished run = run_program({"run", "--bit-exact"});
  EXPECT_EQ(run.exit_code, 2);
  EXPECT_THAT(run.err, HasSubstr("fp32 has no bit-exact model"));
}

}  // namespace
}  // namespace fpconform
