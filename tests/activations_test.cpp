// Matmuls that quantize their own activations. The kernels here work in f32 as libraries do, by every usual
// route to a scale and to a code, and share nothing with the quantizer's reference.

#include "framework/activations.h"

#include <cmath>

#include "backends/model/problem_of.h"
#include "diagnosis/diagnosis.h"
#include "engine/embedding.h"
#include "engine/run/selection.h"
#include "fpconform/gtest.h"
#include "framework/accumulator.h"
#include "framework/keys/matmul.h"
#include "operations/operation.h"
#include "references/matmul/quantized_activations.h"
#include "references/numerics/rounding.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

enum class QuotientRoute : uint8_t { divides, by_reciprocal, by_top_over_largest };

struct QuantizingKernel {
  std::string declared;
  QuotientRoute route = QuotientRoute::divides;
  Rounding rounding = Rounding::nearest_even;
  float error = 1;

  // Replaces the values of one block by their codes, less the zero point, and returns the stored scale.
  float quantize(std::span<float> block) const {
    const Activations how = Activations::from_text(declared);
    const Format& format = *how.format;
    const float least = std::min(std::ranges::min(block), 0.0F);
    const float most = std::max(std::ranges::max(block), 0.0F);
    const bool has_zero_point = how.rule == ScaleRule::range;
    const float largest = has_zero_point ? most - least : std::max(most, -least);
    if (largest == 0 || !std::isfinite(largest)) return largest;
    const auto top = static_cast<float>(max_value(format) - (has_zero_point ? min_value(format) : 0));
    float scale = route == QuotientRoute::by_reciprocal ? largest * (1 / top) : largest / top;
    if (how.rule == ScaleRule::floor)
      scale = std::ldexp(1.0F, std::max(std::ilogb(largest) - format.max_exponent(), -127));
    const float stored = how.scale == &kF16 ? static_cast<float>(round_to(scale, kF16)) : scale;
    const float divisor = how.rounds_scale_last ? scale : stored;
    const bool has_exact_divisor =
        how.rule != ScaleRule::floor && (how.rounds_scale_last || how.scale == &kF32);
    const double zero = has_zero_point ? min_value(format) - std::nearbyint(least / divisor) : 0;
    for (float& x : block) {
      float quotient = route == QuotientRoute::divides ? x / divisor : x * (1 / divisor);
      if (route == QuotientRoute::by_top_over_largest && has_exact_divisor) quotient = x * (top / largest);
      const Encoding encoding{has_zero_point ? &kI32 : &format, rounding, Overflow::saturate};
      const double code = decode(*encoding.format, rounded_code(quotient, encoding));
      x = static_cast<float>(std::clamp(code + zero, min_value(format), max_value(format)) - zero);
    }
    return stored;
  }

  Outputs run(const Problem& problem) const {
    const Activations how = Activations::from_text(declared);
    const Tensor& a = problem.input("a");
    const Tensor& b = problem.input("b");
    const int64_t depth = a.spec().columns();
    int64_t length = how.blocks == ActivationBlocks::sized ? how.block.columns : depth;
    if (how.blocks == ActivationBlocks::as_b) length = problem.block("block_b").columns;
    std::vector<float> codes(static_cast<size_t>(a.size()));
    std::vector<float> scales(codes.size());
    for (int64_t i = 0; i < a.size(); ++i) codes[i] = static_cast<float>(a.value(i));
    for (int64_t first = 0, count = 0; first < a.size(); first += count) {
      count = how.blocks == ActivationBlocks::tensor ? a.size() : std::min(length, depth - (first % depth));
      std::fill_n(&scales[first], count, quantize({&codes[first], static_cast<size_t>(count)}));
    }

    Tensor out(problem.outputs.front());
    const Block block = problem.block("block_b");
    const Tensor& scales_of_b = problem.input("scale_b");
    const Tensor* const zeros = problem.find_input("zero_b");
    const int64_t n = b.spec().rows();
    for (int64_t i = 0; i < out.size(); ++i) {
      const int64_t row = i / n;
      const int64_t column = (row / a.spec().rows() * n) + (i % n);
      float sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t group = block.scale_index(b.spec(), column, k);
        const double weight = b.value((column * depth) + k) - (zeros == nullptr ? 0 : zeros->value(group));
        sum += codes[(row * depth) + k] * static_cast<float>(weight) *
               (scales[(row * depth) + k] * static_cast<float>(scales_of_b.value(group)));
      }
      out.set_code(
          i, rounded_code(sum * static_cast<float>(problem.scalar("alpha")) * error, problem.out_encoding()));
    }
    return {{std::move(out)}};
  }
};

// Small integers make many exact ties, since 127 is odd.
enum class ActivationData : uint8_t { ordinary, small_integers };

Problem weight_only_matmul(uint64_t seed, const Format& a, const Format& out, const Shape& mnk,
                           ActivationData data = ActivationData::ordinary) {
  Random random(seed, "activations", 0);
  const auto drawn = [&](int64_t count, auto draw) {
    std::vector<double> values(static_cast<size_t>(count));
    std::ranges::generate(values, draw);
    return values;
  };
  const auto fraction = [&] { return static_cast<double>(random.between(-(1 << 24), 1 << 24)) * 0x1p-24; };
  const auto activation = [&] {
    const double first = fraction();
    return data == ActivationData::ordinary ? first * fraction() : std::round(4 * first);
  };
  const auto nibble = [&] { return static_cast<double>(random.below(16)); };
  const int64_t m = mnk[0];
  const int64_t n = mnk[1];
  const int64_t groups = ceil_div(mnk[2], 32);
  Problem problem{.op = "matmul", .attributes = {{"block_b", "1x32"}}};
  add_values(problem, "a", a, {m, mnk[2]}, drawn(m * mnk[2], activation));
  add_values(problem, "b", kU4, {n, mnk[2]}, drawn(n * mnk[2], nibble));
  add_values(problem, "scale_b", kF16, {n, groups}, drawn(n * groups, fraction));
  add_values(problem, "zero_b", kU4, {n, groups}, drawn(n * groups, nibble));
  add_values(problem, "alpha", kF32, {1}, {-0.75});
  problem.add_out({&out}, {m, n});
  return problem;
}

Verdict verdict_under(const std::string& activations, const Problem& problem,
                      const QuantizingKernel& kernel) {
  return judge(problem, kernel.run(problem), declared({{"activations", activations}}));
}

const std::string kGgmlActivations = "i8:1x32:f16:rounded-last";

class QuantizedActivationsOf : public testing::TestWithParam<const char*> {};

TEST_P(QuantizedActivationsOf, PassByEachRouteAndFailWhenOnePercentOff) {
  uint64_t seed = 0;
  for (const QuotientRoute route :
       {QuotientRoute::divides, QuotientRoute::by_reciprocal, QuotientRoute::by_top_over_largest}) {
    for (const auto& [a, data] : {std::pair{&kF32, ActivationData::ordinary},
                                  {&kBf16, ActivationData::ordinary},
                                  {&kF16, ActivationData::small_integers}}) {
      const Problem problem = weight_only_matmul(++seed, *a, *a, {12, 8, 80}, data);
      const Verdict right = verdict_under(GetParam(), problem, {GetParam(), route});
      EXPECT_FALSE(right.failed()) << seed;
      if (data != ActivationData::ordinary) continue;
      EXPECT_FALSE(right.is_weak()) << seed;
      EXPECT_TRUE(
          verdict_under(GetParam(), problem, {GetParam(), route, Rounding::nearest_even, 1.01F}).failed())
          << seed;
      EXPECT_TRUE(verdict_under(GetParam(), problem, {GetParam(), route, Rounding::toward_zero}).failed())
          << seed;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, QuantizedActivationsOf,
                         testing::Values("i8:1x32", "i8:1x32:f16", "i8:1x32:f16:rounded-last", "i8:as-b",
                                         "i4:row", "u8:tensor:range", "i8:1x16:f16:range", "e4m3:row",
                                         "e2m1:1x32:floor"));

// All of these differ by less than the error of quantizing, so a bound that added that would pass them.
TEST(QuantizedActivations, OneQuantizerIsToldFromAnother) {
  const Problem problem = weight_only_matmul(1, kF32, kF32, {16, 16, 256});
  const Words all{kGgmlActivations, "i8:1x32:f16", "i8:1x32", "i8:1x64", "i8:row", "i8:1x32:range"};
  for (const std::string& kernel : all) {
    for (const std::string& declaration : all + Words{"none"})
      EXPECT_EQ(verdict_under(declaration, problem, {kernel}).failed(), kernel != declaration)
          << kernel << " " << declaration;
  }
  EXPECT_LT(verdict_under(kGgmlActivations, problem, {kGgmlActivations}).strength.caught_error(), 1e-4);
}

TEST(QuantizedActivations, OnlyATieAndAScaleBesideAMidpointAreOpen) {
  Problem problem{.op = "matmul"};
  // The second row's scale is halfway between two values of f16.
  add_values(problem, "a", kF32, {3, 4}, {4, 2, 1, -3, 127 * (1 + 0x1p-11), 1, 2, 3, 5, 1, 2, 3});
  add_values(problem, "b", kI8, {1, 4}, {1, 1, 1, 1});
  const QuantizedActivations made = quantize_activations(problem, declared({{"like", "ggml"}}));
  ASSERT_EQ(made.rows[0].codes.size(), 1U);
  EXPECT_EQ(made.rows[0].codes[0].k, 1);
  EXPECT_TRUE(made.rows[0].scales.empty());
  EXPECT_TRUE(made.rows[1].codes.empty());
  EXPECT_EQ(made.rows[1].scales.size(), 1U);
  EXPECT_FALSE(made.rows[2].is_open());
  const Tensor& codes = made.problem.input("a");
  EXPECT_THAT((std::array{codes.value(0), codes.value(1), codes.value(2), codes.value(3)}),
              testing::ElementsAre(127, 64, 32, -95));
}

TEST(QuantizedActivations, TheQuantizersKeysApply) {
  const Problem problem = weight_only_matmul(2, kF32, kF32, {8, 8, 64});
  const Declaration truncating = declared({{"activations", "i8:row"}, {"integer_rounding", "toward-zero"}});
  EXPECT_FALSE(judge(problem, QuantizingKernel{"i8:row", {}, Rounding::toward_zero}.run(problem), truncating)
                   .failed());
  EXPECT_TRUE(judge(problem, QuantizingKernel{"i8:row"}.run(problem), truncating).failed());
}

// At this size the verdict comes from brackets, and the expectations do not.
TEST(QuantizedActivations, BracketsAgreeWithTheSets) {
  for (const std::string& how : {kGgmlActivations, std::string("i8:as-b")}) {
    const Problem problem = weight_only_matmul(3, kBf16, kF32, {48, 64, 96});
    const Declaration declaration = declared({{"activations", how}, {"sums", "worst-case"}});
    const std::vector<Expectation> expected = expectations(problem, {}, declaration);
    for (const int64_t beyond : {0, 1}) {
      Outputs outputs{{Tensor(problem.outputs.front())}};
      for (int64_t i = 0; i < std::ssize(expected); ++i)
        outputs[0].tensor.set_code(
            i, code_at(kF32, i % 2 == 0 ? expected[i].set.low - beyond : expected[i].set.high + beyond));
      EXPECT_EQ(judge(problem, outputs, declaration).wrong, beyond * std::ssize(expected)) << how;
    }
  }
}

TEST(QuantizedActivations, ARowThatCannotBeQuantizedIsUnjudgedAndHidesNoOther) {
  for (const double value : {kNan, kInfinity, 1e30}) {
    Problem problem = weight_only_matmul(4, kF32, kF32, {4, 8, 64});
    Outputs outputs = QuantizingKernel{kGgmlActivations}.run(problem);
    problem.input("a").set_code(5, rounded_code(value, {&kF32}));
    const Verdict verdict = judge(problem, outputs, declared({{"like", "ggml"}}));
    EXPECT_FALSE(verdict.failed());
    EXPECT_EQ(verdict.strength.unjudged, 8);
    outputs[0].tensor.set_code(8, 0);
    EXPECT_EQ(judge(problem, outputs, declared({{"like", "ggml"}})).wrong, 1);
  }
}

TEST(QuantizedActivations, TheKeyReadsBackAndRefusesWhatHasNoMeaning) {
  for (const char* text :
       {"none", "i8:1x32", "u8:tensor:range", "e2m1:as-b:rceil", "i8:row:f16:rounded-last"})
    EXPECT_EQ(declared({{"activations", text}}).value_of("activations"), text);
  for (const char* text : {"i8", "i8:32", "u8:row", "e4m3:row:range", "i8:row:e8m0", "i8:row:f16:floor",
                           "nf4:row", "i8:row:rounded-last", "i8:row:given", "i8:row:i8", "i8:row:f16:bf16"})
    EXPECT_THAT(usage_error([&] { declared({{"activations", text}}); }), HasSubstr("activations")) << text;
  EXPECT_THAT(usage_error([] { declared({{"like", "ggml"}, {"operands", "bf16"}}); }), HasSubstr("keep one"));
  EXPECT_THAT(
      usage_error([] {
        check_declaration(declared({{"like", "ggml"}, {"accumulator", "ampere"}, {"sums", "bit-exact"}}));
      }),
      HasSubstr("no bit-exact model"));
}

TEST(QuantizedActivations, ADeviceGivesThemTheUnitOfTheirFormat) {
  Problem problem{.op = "matmul"};
  problem.add_input("a", kBf16, {1, 1});
  problem.add_input("b", kE4m3, {1, 1});
  EXPECT_EQ(declared({{"accumulator", "sm_89"}, {"activations", "e4m3:row"}})
                .for_problem(problem)
                .accumulator->name,
            "ada-fp8");
}

TEST(QuantizedActivations, AnOperationThatCannotTakeTheKeySaysSo) {
  for (const char* pattern : {"attention/e4m3-bf16", "matmul/e4m3-e4m3-bf16/row"}) {
    const Problem problem = select_cases({pattern}, Tier::smoke, {}).front().problem(1, 0);
    const Outputs zeros{{Tensor(problem.outputs.front())}};
    EXPECT_THAT(judge(problem, zeros, declared({{"like", "ggml"}})).notes,
                testing::Contains(HasSubstr("was not applied")));
  }
}

RunReport run_of(const QuantizingKernel& quantizing, const Properties& settings) {
  const backend::Kernel kernel(
      {.cases = {"matmul/f16-u4-f16/1x32-zero"}, .facts = {{"understands", "u4,f16-u4,zero_b"}}},
      [&](const backend::Call& call) {
        const Tensor out = quantizing.run(backend::problem_of(call)).front().tensor;
        std::ranges::copy(out.bytes(), call.tensor("out").data<std::byte>());
      });
  RunOptions options = options_from(settings);
  for (const char* cases : {"random", "mixed", "full-range", "bias/16x32x128"})
    options.patterns.push_back(std::string("matmul/f16-u4-f16/1x32-zero/") + cases);
  options.backends = {"kernel"};
  options.shrinks = false;
  options.diagnostics = full_diagnostics();
  return run(options, installation_of(kernel, "kernel"), false, [](const Result&, const Headway&) {});
}

TEST(QuantizedActivations, ARunPassesUnderThePresetAndNamesItOtherwise) {
  EXPECT_EQ(run_of({kGgmlActivations}, {{"like", "ggml"}}).exit_code, ExitCode::passed);
  const RunReport undeclared = run_of({kGgmlActivations}, {});
  EXPECT_EQ(undeclared.exit_code, ExitCode::failed);
  Properties advice;
  for (const Result& result : undeclared.results) {
    if (result.status != Status::fail) continue;
    EXPECT_EQ(result.cause.id, "quantized-activations") << result.id;
    add_new(advice, result.passes_with);
  }
  EXPECT_THAT(advice, testing::Contains(testing::Pair("like", "ggml")));
}

TEST(QuantizedActivations, TheCInterfaceTakesTheKey) {
  const Problem problem = weight_only_matmul(5, kF32, kF32, {8, 16, 64});
  const Tensor out = QuantizingKernel{"i8:as-b"}.run(problem).front().tensor;
  const auto array_of = [](const Tensor& tensor) {
    return gtest::Array{std::string(tensor.format().name), tensor.spec().shape, tensor.bytes().data()};
  };
  const auto conforms = [&](const gtest::Options& options) {
    const auto input = [&](const char* name) { return array_of(problem.input(name)); };
    return testing::Value(array_of(out), gtest::ConformsTo({{"a", input("a")},
                                                            {"b", input("b")},
                                                            {"scale_b", input("scale_b")},
                                                            {"zero_b", input("zero_b")},
                                                            {"alpha", input("alpha")}},
                                                           options));
  };
  EXPECT_TRUE(conforms({{"like", "onnxruntime-nbits"}}));
  EXPECT_FALSE(conforms({{"like", "ggml"}}));
}

}  // namespace
}  // namespace fpconform
