// The testbench kit's C functions, and through them the references' exception flags.

#include "fpconform/testbench.h"

#include <fmt/format.h>

#include <cfenv>
#include <cmath>

#include "engine/run/selection.h"
#include "operations/flags.h"
#include "operations/operation.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

using Handle = std::unique_ptr<void, decltype(&fpconform_close)>;

Handle opened_instruction(const std::string& name, const std::string& settings = "") {
  Handle handle(fpconform_open(name.c_str(), settings.c_str()), fpconform_close);
  if (!handle) throw UsageError(fpconform_error());
  return handle;
}

// Returns the code and the flags.
std::pair<uint32_t, uint32_t> converted_by(const std::string& formats, const std::string& settings,
                                           uint32_t x) {
  uint32_t flags = 0;
  const uint32_t code =
      fpconform_convert(opened_instruction("convert/" + formats, settings).get(), x, 0, &flags);
  return {code, flags};
}

// Returns the code and the flags that this processor gives.
std::pair<uint32_t, uint32_t> on_processor(std::string_view op, int mode,
                                           const std::array<uint32_t, 3>& codes) {
  const volatile auto a = std::bit_cast<float>(codes[0]);
  const volatile auto b = std::bit_cast<float>(codes[1]);
  const volatile auto c = std::bit_cast<float>(codes[2]);
  volatile float result = 0;
  std::fesetround(mode);
  std::feclearexcept(FE_ALL_EXCEPT);
  if (op == "add") result = a + b;
  if (op == "sub") result = a - b;
  if (op == "mul") result = a * b;
  if (op == "div") result = a / b;
  if (op == "sqrt") result = std::sqrt(a);
  if (op == "fma") result = std::fma(a, b, c);
  uint32_t flags = 0;
  for (const int exception : {FE_INVALID, FE_DIVBYZERO, FE_OVERFLOW, FE_UNDERFLOW, FE_INEXACT})
    flags = (2 * flags) + (std::fetestexcept(exception) != 0 ? 1 : 0);
  std::fesetround(FE_TONEAREST);
  return {std::bit_cast<uint32_t>(static_cast<float>(result)), flags};
}

// Most are near the ends of the range or near 1, with a fraction of few bits or of nearly all.
uint32_t awkward_f32(Random& random) {
  const int64_t field = std::array{0, 0, 1, 2, 103, 126, 127, 128, 253, 254, 255}[random.below(11)];
  const int64_t few = random.below(4);
  const int64_t fraction =
      std::array{few, (1 << 23) - 1 - few, few << 21, random.below(1 << 23)}[random.below(4)];
  return static_cast<uint32_t>((random.below(2) << 31) | (field << 23) | fraction);
}

TEST(Testbench, GivesTheProcessorsResultsAndFlagsInF32) {
  // This product is below the least normal value, and rounds up to it at full precision.
  const bool is_after =
      on_processor("mul", FE_TONEAREST, {0x007fffff, 0x3f800001}).second == FPCONFORM_INEXACT;
  const std::string tininess = is_after ? "after-rounding" : "before-rounding";
  std::vector<std::string> operations{"add", "sub", "mul", "div"};
  // MinGW's library computes these two in software, with other flags.
  if (!kOnWindows) operations.insert(operations.end(), {"sqrt", "fma"});
  uint32_t seen = 0;
  for (const std::string& op : operations) {
    for (const auto& [rounding, mode] : {std::pair{"nearest-even", FE_TONEAREST},
                                         {"toward-zero", FE_TOWARDZERO},
                                         {"up", FE_UPWARD},
                                         {"down", FE_DOWNWARD}}) {
      const Handle handle =
          opened_instruction(op + "/f32", fmt::format("rounding={} tininess={}", rounding, tininess));
      Random random(1, op, mode);
      for (int i = 0; i < 10'000; ++i) {
        const std::array codes{awkward_f32(random), awkward_f32(random), awkward_f32(random)};
        const auto [result, flags] = on_processor(op, mode, codes);
        const auto fault = [&](uint32_t code, uint32_t raised) -> std::string {
          return fpconform_check_elementwise(handle.get(), codes[0], codes[1], codes[2], code, raised);
        };
        ASSERT_EQ(fault(result, flags), "") << rounding << testing::PrintToString(codes);
        seen |= flags;
        if (i % 16 != 0) continue;
        ASSERT_NE(fault(result, flags ^ (1U << (i / 16 % 4))), "");
        ASSERT_TRUE(kF32.is_nan(result) || !fault(result ^ 1, flags).empty());
      }
    }
  }
  EXPECT_EQ(seen, 31U);
}

TEST(Testbench, ConvertsWithTheFlagsOfEachCorner) {
  using Due = std::pair<uint32_t, uint32_t>;
  const auto f32 = [](float value) { return std::bit_cast<uint32_t>(value); };
  EXPECT_EQ(converted_by("f32-e4m3", "", f32(464)), Due(0x7e, 1));
  EXPECT_EQ(converted_by("f32-e4m3", "", f32(465)), Due(0x7f, 5));
  EXPECT_EQ(converted_by("f32-e4m3", "overflow=saturate", f32(465)), Due(0x7e, 5));
  EXPECT_EQ(converted_by("f32-e4m3", "rounding=toward-zero", f32(479)), Due(0x7e, 1));
  EXPECT_EQ(converted_by("f32-e4m3", "rounding=toward-zero", f32(480)), Due(0x7e, 5));
  EXPECT_EQ(converted_by("f32-e4m3", "", f32(0x1p-9F)), Due(0x01, 0));
  // Both round up to the least normal value, and at full precision only the second does.
  EXPECT_EQ(converted_by("f32-e4m3", "tininess=after-rounding", f32(0x1.ecp-7F)), Due(0x08, 3));
  EXPECT_EQ(converted_by("f32-e4m3", "tininess=after-rounding", f32(0x1.f0p-7F)), Due(0x08, 1));
  EXPECT_EQ(converted_by("f32-e4m3", "tininess=before-rounding", f32(0x1.f0p-7F)), Due(0x08, 3));
  EXPECT_EQ(converted_by("f32-f16", "rounding=toward-zero", 0x7f800000), Due(0x7c00, 0));
  EXPECT_EQ(converted_by("f32-f16", "", 0x7f800001).second, 16U);
  EXPECT_EQ(converted_by("f32-f16", "", 0x7fc00000).second, 0U);
  EXPECT_EQ(converted_by("f32-i8", "", f32(-128.5)), Due(0x80, 1));
  EXPECT_EQ(converted_by("f32-i8", "", f32(127.5)), Due(0x7f, 16));
  EXPECT_EQ(converted_by("f32-u8", "", f32(-0.25)), Due(0, 1));
}

TEST(Testbench, RoundsStochasticallyByTheGivenBits) {
  const Handle handle = opened_instruction("convert/f16-e5m2", "rounding=stochastic random_bits=8");
  EXPECT_EQ(fpconform_convert(handle.get(), 0x3c40, 0xbf, nullptr), 0x3cU);
  EXPECT_EQ(fpconform_convert(handle.get(), 0x3c40, 0xc0, nullptr), 0x3dU);
  EXPECT_THAT(fpconform_check_convert(handle.get(), 0x3c40, 0xc0, 0x3d, 0), HasSubstr("inexact is missing"));
}

TEST(Testbench, GivesWhatTheCheckerPasses) {
  std::vector<std::string> patterns{"convert/f16-*/rne-*/every-code", "convert/e5m2-e4m3/*"};
  for (const char* op : {"sub", "div", "fma", "min", "abs", "exp"})
    patterns.push_back(fmt::format("{}/e5m2/*", op));
  for (const Case& test : select_cases(patterns, Tier::standard, {})) {
    Problem problem = test.problem(1, 0);
    if (!test.shape.empty() || problem.is_stochastic()) continue;
    ask_for_flags(problem, {.understood = {"flags"}}, {});
    const Handle handle = opened_instruction(
        join({problem.op, split(test.id, '/')[1]}, "/"),
        fmt::format("rounding={} overflow={}", problem.attribute("rounding"), problem.attribute("overflow")));
    Outputs outputs;
    for (const TensorSpec& spec : problem.outputs) outputs.push_back({Tensor(spec)});
    ASSERT_EQ(outputs.size(), problem.op == "exp" ? 1U : 2U);
    const auto operand = [&](size_t which, int64_t i) {
      return problem.inputs[which % problem.inputs.size()].code(i);
    };
    for (int64_t i = 0; i < outputs[0].tensor.size(); ++i) {
      uint32_t flags = 0;
      outputs[0].tensor.set_code(
          i, problem.op == "convert"
                 ? fpconform_convert(handle.get(), operand(0, i), 0, &flags)
                 : fpconform_elementwise(handle.get(), operand(0, i), operand(1, i), operand(2, i), &flags));
      if (outputs.size() == 2) outputs[1].tensor.set_code(i, flags);
    }
    EXPECT_FALSE(judge(problem, outputs, {}).failed()) << test.id;
    if (outputs.size() == 1) continue;
    outputs[1].tensor.set_code(0, outputs[1].tensor.code(0) ^ 31);
    // Only a negative value in a format without a sign has every flag open.
    EXPECT_TRUE(judge(problem, outputs, {}).shows(Symptom::divide_by_zero_flag) ||
                outputs[0].tensor.format().sign_bits == 0)
        << test.id;
  }
}

TEST(Testbench, AcceptsOneResultOfADotProduct) {
  const std::string unit = "accumulator.terms=2 accumulator.format=f16 ";
  // 1 + 2^-11 + 2^-12
  const std::array<uint8_t, 2> a{0x10, 0x0c};
  const std::array<uint8_t, 2> b{0x3c, 0x3c};
  const Handle nearest = opened_instruction("matmul/e5m2-e5m2-f16", unit);
  EXPECT_EQ(fpconform_terms(nearest.get()), 2U);
  for (const uint32_t code : {0x3bff, 0x3c00, 0x3c02})
    EXPECT_THAT(fpconform_check_dot(nearest.get(), a.data(), b.data(), 0x3c00, code, 1), HasSubstr("0x3c01"));
  EXPECT_STREQ(fpconform_check_dot(nearest.get(), a.data(), b.data(), 0x3c00, 0x3c01, 1), "");
  EXPECT_STREQ(fpconform_check_dot(nearest.get(), a.data(), b.data(), 0x3c00, 0x3c01, FPCONFORM_NO_FLAGS),
               "");
  EXPECT_THAT(fpconform_check_dot(nearest.get(), a.data(), b.data(), 0x7c01, 0xffff, 0),
              HasSubstr("invalid is missing"));
  const Handle cutting =
      opened_instruction("matmul/e5m2-e5m2-f16", unit + "accumulator.rounding=toward-zero");
  EXPECT_EQ(fpconform_dot(cutting.get(), a.data(), b.data(), 0x3c00, nullptr), 0x3c00U);
}

TEST(Testbench, UnpacksNarrowElementsAndAppliesScales) {
  const Handle handle = opened_instruction(
      "matmul/e2m1-e2m3-f32", "accumulator.terms=4 accumulator.scales=mx32 scale_format=e8m0 block=32");
  const std::array<uint8_t, 2> a{0x42, 0xa7};        // 1, 2, 6, -1
  const std::array<uint8_t, 3> b{0x08, 0x44, 0x60};  // 1, 2, 0.5, 4
  const uint8_t twice = 128;
  const uint32_t code = fpconform_scaled_dot(handle.get(), a.data(), b.data(), 0, &twice, &twice, nullptr);
  EXPECT_EQ(decode(kF32, code), 4 * (1 + 4 + 3 - 4));
  EXPECT_THAT(fpconform_check_dot(handle.get(), a.data(), b.data(), 0, code, 0), HasSubstr("has scales"));
}

TEST(Testbench, NamesTheOtherRuleOfTininess) {
  const auto fault = [](const char* tininess) -> std::string {
    return fpconform_check_convert(opened_instruction("convert/f32-e4m3", tininess).get(),
                                   std::bit_cast<uint32_t>(0x1.f0p-7F), 0, 0x08, 3);
  };
  EXPECT_EQ(fault(""), "");
  EXPECT_THAT(fault("tininess=after-rounding"),
              HasSubstr("underflow is raised without cause, as with tininess=before-rounding"));
}

TEST(Testbench, SaysWhyACallFailsAndNeverPassesIt) {
  struct Refusal {
    const char* name;
    const char* settings;
    const char* message;
  };
  for (const Refusal& each :
       std::vector<Refusal>{{"convert", "", "give an operation and its formats"},
                            {"convert/f32", "", "two formats"},
                            {"convert/f32-e9", "", "e9"},
                            {"cos/e4m3", "", "cos"},
                            {"exp/f32", "", "FP8"},
                            {"convert/f32-e4m3", "rounding", "not KEY=VALUE"},
                            {"convert/f32-e4m3", "rounding=up rounding=down", "twice"},
                            {"convert/f32-e4m3", "terms=2", "no part"},
                            {"convert/f32-e4m3", "tinyness=any", "tininess"},
                            {"convert/f32-e4m3", "rounding=stochastic", "random_bits"},
                            {"convert/f32-e4m3", "declare=\"No Such.toml\"", "No Such.toml"},
                            {"matmul/e4m3-e4m3-f32", "", "needs its unit"},
                            {"matmul/e4m3-e4m3-f16", "accumulator=fp32", "accumulator.format=f16"},
                            {"matmul/e4m3-e4m3-f32", "accumulator=fp32 rounding=up", "accumulator.rounding"},
                            {"matmul/e4m3-e4m3-f32", "accumulator=fp32 terms=257", "256"}})
    EXPECT_THAT(usage_error([&] { opened_instruction(each.name, each.settings); }), HasSubstr(each.message));
  EXPECT_EQ(fpconform_open(nullptr, nullptr), nullptr);

  const Handle handle = opened_instruction("convert/e4m3-f32");
  uint32_t flags = 0;
  fpconform_convert(handle.get(), 0x100, 0, &flags);
  EXPECT_EQ(flags, uint32_t{FPCONFORM_FAILED});
  EXPECT_STREQ(fpconform_error(), "x is 0x100, which is no code of e4m3");
  EXPECT_THAT(fpconform_check_convert(nullptr, 0, 0, 0, 0), HasSubstr("null"));
  EXPECT_THAT(fpconform_check_elementwise(handle.get(), 0, 0, 0, 0, 0),
              HasSubstr("is for fpconform_convert"));
  EXPECT_THAT(fpconform_check_convert(handle.get(), 0, 0, 0, 32), HasSubstr("above the five"));
}

TEST(Testbench, NeitherReadsNorChangesTheCallersEnvironment) {
  const Handle handle = opened_instruction("div/f32");
  std::fesetround(FE_UPWARD);
  std::feclearexcept(FE_ALL_EXCEPT);
  const uint32_t quotient = fpconform_elementwise(handle.get(), 0x3f800000, 0x41c80000, 0, nullptr);
  const std::pair after{std::fegetround(), std::fetestexcept(FE_ALL_EXCEPT)};
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(quotient, std::bit_cast<uint32_t>(0.04F));
  EXPECT_EQ(after, std::pair(FE_UPWARD, 0));
}

}  // namespace
}  // namespace fpconform
