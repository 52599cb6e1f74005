// The unit that a GPU is granted by default.

#include <map>

#include "backends/gpu/targets.h"
#include "framework/accumulator.h"
#include "framework/device_units.h"
#include "tests/support.h"

namespace fpconform {
namespace {

TEST(DeviceUnits, EachGpuHasThemAndItsFp8UnitIsItsLibrarys) {
  const std::map<std::string_view, std::string> of_cublaslt{
      {"Ada", "ada-fp8:128"}, {"Hopper", "hopper-fp8:128"}, {"Blackwell", "blackwell-fp8"}};
  for (const gpu::Target& target : gpu::targets()) {
    const auto measured = of_cublaslt.find(target.family);
    const Declaration of_library =
        declared({{"accumulator",
                   measured == of_cublaslt.end() ? std::string(target.accumulator) : measured->second}});
    for (const std::string_view name : target.names) {
      EXPECT_EQ(Declaration{device_unit(name, OperandKind::fp8).value_or(Accumulator{})}.entries(),
                of_library.entries())
          << name;
      EXPECT_EQ(device_unit(name, OperandKind::sixteen_bit).value_or(parse_accumulator("fp16")).exact_bits(),
                23)
          << name;
    }
  }
}

TEST(DeviceUnits, TheOperandsChooseTheUnitAndDeclaredParametersStay) {
  const auto unit_for = [](const char* left, const Format& first, const char* right, const Format& second) {
    Problem problem;
    problem.add_input(left, first, {1, 1});
    problem.add_input(right, second, {1, 1});
    const Accumulator unit =
        *declared({{"accumulator", "sm_90"}, {"accumulator.terms", "4"}}).for_problem(problem).accumulator;
    EXPECT_EQ(unit.terms, 4);
    return unit.name + ":" + std::to_string(unit.promote_every);
  };
  const Format& i8 = parse_format("i8");
  EXPECT_EQ(unit_for("a", kE4m3, "b", kE5m2), "hopper-fp8:128");
  EXPECT_EQ(unit_for("a", kE4m3, "b", parse_format("i4")), "hopper-fp8:128");
  EXPECT_EQ(unit_for("a", kBf16, "b", kE4m3), "ampere:0");
  EXPECT_EQ(unit_for("a", kE2m1, "b", kE2m1), "ampere:0");
  EXPECT_EQ(unit_for("a", i8, "b", i8), "fp32:0");
  EXPECT_EQ(unit_for("a", kF32, "b", kF32), "fp32:0");
  EXPECT_EQ(unit_for("q", kE4m3, "k", kE4m3), "hopper-fp8:0");
  EXPECT_EQ(unit_for("q", kF16, "k_cache", kE4m3), "ampere:0");
}

}  // namespace
}  // namespace fpconform
