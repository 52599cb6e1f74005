// The hazards, the count of what they reach, and the causes that they show.

#include <map>
#include <set>

#include "bringup/coverage/pairs.h"
#include "cases/shapes/classes.h"
#include "engine/run/selection.h"
#include "framework/lists.h"
#include "operations/intermediates.h"
#include "operations/operation.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;

std::vector<Case> hazard_cases(const std::string& family) {
  std::vector<Case> cases = select_cases({family}, Tier::standard, {});
  std::erase_if(cases, [](const Case& test) { return !test.aim.is_hazard; });
  return cases;
}

struct Reached {
  explicit Reached(std::span<const Case> cases) {
    for (const Bin& bin : count_pairs(cases, 1).bins) {
      if (bin.hits > 0) hit.push_back(bin.name);
      if (bin.is_empty() && contains(bin.name, '&')) empty_pairs.push_back(bin.name);
    }
  }

  Words hit;
  Words empty_pairs;
};

// A family, and bins that its formats let it reach. Without them, a hazard that was lost would have no pairs.
using FamilyBins = std::pair<const char*, Words>;

class HazardCoverage : public testing::TestWithParam<FamilyBins> {};

TEST_P(HazardCoverage, LeavesNoReachablePairEmpty) {
  const Reached reached(hazard_cases(GetParam().first));
  EXPECT_THAT(reached.empty_pairs, IsEmpty());
  EXPECT_THAT(reached.hit,
              IsSupersetOf(GetParam().second + Words{"hazard.slices", "hazard.after-larger-call"}));
}

INSTANTIATE_TEST_SUITE_P(
    Families, HazardCoverage,
    testing::Values(
        FamilyBins{
            "matmul/f16-f16-f16/unscaled",
            {"a product a * b.above-f16", "the sum before alpha.above-f16", "the sum.below-f16",
             "the sum.over-11-bits", "hazard.zero-row", "option.bias", "option.c", "option.scale_out"}},
        FamilyBins{"grouped-matmul/e4m3-e4m3-bf16/row",
                   {"the sum before its scales.above-f16", "the sum with scale_a alone.above-f16",
                    "the sum with scale_b alone.below-f16", "scale_a * scale_b.above-f16",
                    "a * scale_a.above-f16", "b * scale_b.below-f16", "hazard.unread-nan", "option.bias"}},
        FamilyBins{"attention/f16-f16/plain",
                   {"q . k before its scales.above-f16", "a logit.above-f16", "a logit.over-11-bits",
                    "the sum of p * v before its division.above-f16", "the softmax's divisor.above-f16",
                    "hazard.equal-elements", "class.S.one", "class.S.long"}},
        FamilyBins{"paged-attention/bf16-e4m3-bf16/window",
                   {"q.above-f16", "k * scale_k.above-f16", "v * scale_v.above-f16", "v * scale_v.below-f16",
                    "hazard.unread-nan", "option.sinks", "option.lse", "option.causal=none", "class.P.long"}},
        FamilyBins{"rmsnorm-quantize/f16-e4m3/row-residual",
                   {"the square of x.above-f16", "the sum of squares.below-f16", "hazard.zero-row"}},
        FamilyBins{"silu-mul-quantize/bf16-e4m3/1x128", {"the value to be quantized.above-f16"}},
        FamilyBins{"quantize/f32-u8/row-range",
                   {"the value to be quantized.below-f16", "hazard.equal-elements"}},
        FamilyBins{"dequantize/e4m3-bf16/1x128", {"scale.above-f16", "the result.below-f16"}}),
    [](const testing::TestParamInfo<FamilyBins>& each) {
      std::string name = split(each.param.first, '/').front();
      std::erase(name, '-');
      return name;
    });

TEST(HazardPairs, AMissingCrossingLeavesItsPairEmpty) {
  std::vector<Case> cases = hazard_cases("quantize/bf16-e4m3/row");
  std::erase_if(cases,
                [](const Case& test) { return test.aim.name == "memory-slices" && test.shape[0] == 1; });
  EXPECT_THAT(Reached(cases).empty_pairs, ElementsAre("hazard.slices & class.M.one"));
}

TEST(HazardPairs, AreJudgedByInputsAndNotByNames) {
  std::vector<Case> cases = select_cases({"quantize/bf16-e4m3/row/range-inputs"}, Tier::standard, {});
  EXPECT_THAT(Reached(cases).hit, Contains("hazard.above-f16"));
  const Case plain = select_cases({"quantize/bf16-e4m3/row/random"}, Tier::smoke, {}).at(0);
  for (Case& test : cases) test.build = plain.build;
  EXPECT_THAT(Reached(cases).hit, Not(Contains("hazard.above-f16")));
}

TEST(HazardSizes, NoGapAlongAnAxisIsWiderThanAFactorOfTwo) {
  for (const char* family :
       {"matmul/f16-f16-f16/unscaled", "matmul/f16-nf4-f16/absmax64", "grouped-matmul/e4m3-e4m3-bf16/tensor",
        "attention/f16-f16/causal", "paged-attention/bf16-bf16-bf16/plain", "quantize/f32-i8/row",
        "dequantize/i8-f16/row", "rmsnorm-quantize/f16-e4m3/row", "neg/e5m2/rne-sat"}) {
    std::map<std::string_view, std::set<int64_t>> extents;
    for (const Case& test : select_cases({std::string(family) + "/shapes"}, Tier::full, {})) {
      for (size_t axis = 0; axis < test.shape.size(); ++axis)
        extents[test.space->axes_of(test.shape)[axis]].insert(test.shape[axis]);
    }
    for (const auto& [axis, along] : extents) {
      if (axis == "E") continue;
      for (auto each = along.lower_bound(8); std::next(each) != along.end(); ++each)
        EXPECT_LE(*std::next(each), 2 * *each) << family << " " << axis;
      if (axis == "D" || (axis == "L" && extents.contains("P"))) continue;
      EXPECT_THAT(along, IsSupersetOf({32768, 65536})) << family << " " << axis;
    }
  }
}

TEST(HazardSizes, OneRowHasNoGapInTheStandardTier) {
  std::set<int64_t> depths;
  for (const Case& test : select_cases({"matmul/f16-f16-f16/unscaled/shapes/1x*"}, Tier::standard, {}))
    depths.insert(test.shape.back());
  for (int64_t top = 16; top <= 65536; top *= 2) EXPECT_LE(*depths.upper_bound(top / 2), top);
}

TEST(HazardShares, SiblingsTogetherMeetEveryShapeAndEveryHazard) {
  const auto endings = [](const std::string& pattern) {
    std::set<std::string> found;
    for (const Case& test : select_cases({pattern}, Tier::standard, {})) {
      const std::string name(test.aim.name.substr(0, test.aim.name.find("-with-")));
      if (test.aim.covers_shapes) found.insert(shape_text(test.shape));
      if (test.aim.is_hazard) found.insert(name);
    }
    return found;
  };
  Words wanted = texts_of(attention_shapes(Detail::coarse), shape_text);
  for (const Case& test : hazard_cases("attention/f16-f16/plain"))
    add_new(wanted, {std::string(test.aim.name)});
  EXPECT_THAT(endings("attention/f16-f1*/plain"), IsSupersetOf(wanted));
  // A pattern that names no operation is one for the whole suite.
  EXPECT_LT(2 * endings("*ttention/f16-f16/plain").size(), wanted.size());
  EXPECT_THAT(endings("*ttention/*"), IsSupersetOf(wanted));
}

TEST(HazardShares, EveryFamilyHasSmokeCasesOnceItIsNamed) {
  std::set<std::string> families;
  for (const Case& test : all_cases({})) families.emplace(test.stem().substr(0, test.stem().rfind('/')));
  Fit naming;
  naming.taken.assign(families.begin(), families.end());
  for (const Case& test : candidates_for({"*"}, naming, Tier::smoke)) {
    if (test.aim.tier == Tier::smoke)
      families.erase(std::string(test.stem().substr(0, test.stem().rfind('/'))));
  }
  EXPECT_THAT(families, IsEmpty());
}

TEST(Intermediates, AreThoseOfEachOrderOfTheScales) {
  Problem problem{.op = "matmul", .attributes = {{"block_a", "1x2"}, {"block_b", "1x2"}}};
  add_values(problem, "a", kE4m3, {1, 2}, {256, 4});
  add_values(problem, "b", kE4m3, {1, 2}, {2, -64});
  add_values(problem, "scale_a", kF32, {1, 1}, {1024});
  add_values(problem, "scale_b", kF32, {1, 1}, {0.125});
  problem.add_out({&kF32}, {1, 1});
  std::map<std::string, std::pair<float, float>> sizes;
  for (const Intermediate& each : intermediates_of(problem))
    sizes[each.name] = {each.certain[0], each.possible[0]};
  EXPECT_EQ(sizes["the sum before its scales"], std::pair(256.0F, 768.0F));
  EXPECT_EQ(sizes["the sum with scale_a alone"].first, 262144);
  EXPECT_EQ(sizes["the sum with scale_b alone"].first, 32);
  EXPECT_EQ(sizes["the sum"].first, 32768);
  EXPECT_EQ(sizes["a * scale_a"].first, 262144);
}

Finished run_on_fault(const std::string& fault, const Words& patterns) {
  return run_program(Words{"run", "--backend", "faulty:" + fault, "--no-shrink", "--reproducers", ""} +
                     patterns);
}

TEST(RangeCauses, AnOverflowIsNamedWithItsIntermediate) {
  EXPECT_THAT(
      run_on_fault("scaled-keys-in-f16", {"attention/e4m3-bf16/plain/range-operands/4x2x1x70x64"}).out,
      HasSubstr("k * scale_k overflows f16"));
}

TEST(RangeCauses, AreNotNamedForAKernelThatIsAsWrongNearOne) {
  const Finished run =
      run_on_fault("hidden-tile-gives-nan", {"attention/e4m3-bf16/masked/range-*/1x1x17x1030x32"});
  EXPECT_GT(run.count("fail"), 0);
  EXPECT_THAT(run.out, Not(testing::AnyOf(HasSubstr("f16-overflow"), HasSubstr("softmax-range"))));
}

}  // namespace
}  // namespace fpconform
