// The checker, on references that are simple enough to see through.

#include "references/check/checker.h"

#include "cases/random.h"
#include "references/check/best_way.h"
#include "references/check/builders.h"
#include "references/check/proof.h"
#include "references/numerics/rounding.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::ElementsAre;

Problem problem_with_output(Shape shape) {
  Problem problem;
  problem.add_out({&kF32}, std::move(shape));
  return problem;
}

// Expects this value of every element.
OutputReference constant(const Problem& problem, double value) {
  const Expectation expected{Acceptance::only(nearest_code(value, kF32)), value};
  return pointwise(problem.outputs[0], {&kF32}, {[expected](int64_t) { return expected; }});
}

Reference ones_or_twos(const Problem& problem, const Outputs& /*outputs*/,
                       const Declaration& /*declaration*/) {
  return {.ways = 2,
          .way = [&](size_t way) { return Way{.outputs = {constant(problem, way == 0 ? 1 : 2)}}; }};
}

Reference each_one_or_two(const Problem& problem, const Outputs& /*outputs*/,
                          const Declaration& /*declaration*/) {
  return Reference::of(
      [&] { return Way{.outputs = {any_of({constant(problem, 1), constant(problem, 2)})}}; });
}

Verdict verdict_by(MakeReference* reference, const std::vector<double>& values,
                   const CheckOptions& options = {}) {
  const Problem problem = problem_with_output({std::ssize(values)});
  return check(reference, problem, {output_with_values(problem.outputs[0], values)}, {}, options);
}

TEST(Checker, AKernelKeepsToOneWayInAllOfACall) {
  EXPECT_EQ(verdict_by(ones_or_twos, {1, 1, 1}).wrong, 0);
  EXPECT_EQ(verdict_by(ones_or_twos, {2, 2, 2}).wrong, 0);
  const Verdict mixed = verdict_by(ones_or_twos, {2, 1, 2});
  ASSERT_EQ(mixed.wrong, 1);
  EXPECT_EQ(mixed.mismatches.front().got.name, "out[1]");
}

TEST(Checker, AlternativesMayBeMixed) {
  EXPECT_EQ(verdict_by(each_one_or_two, {2, 1, 2}).wrong, 0);
  EXPECT_EQ(verdict_by(each_one_or_two, {2, 3, 0.5}).wrong, 2);
}

TEST(Checker, ExpectationsAreThoseOfTheWayThatFitsBest) {
  const Problem problem = problem_with_output({3});
  const auto exact_for = [&](const Outputs& outputs) {
    return expectations_of(ones_or_twos, problem, outputs, {}).at(2).exact;
  };
  EXPECT_EQ(exact_for({output_with_values(problem.outputs[0], {2, 2, 7})}), 2);
  EXPECT_EQ(exact_for({}), 1);
}

TEST(Checker, TheFirstOfEquallyWrongWaysIsReported) {
  const auto way_of = [](const std::vector<int64_t>& wrong) {
    return best_way(wrong.size(),
                    [&](size_t way) {
                      Verdict verdict{.wrong = wrong[way]};
                      if (verdict.wrong > 0) verdict.add_finding(Symptom::wrong_value, "");
                      return verdict;
                    })
        .way;
  };
  EXPECT_EQ(way_of({5, 3, 3, 4}), 1);
  EXPECT_EQ(way_of({5, 0, 0}), 1);
  EXPECT_EQ(way_of({5, 5}), 0);
}

TEST(Checker, IgnoredOutputsCountAsRight) {
  const std::vector ignored{false, true, false};
  EXPECT_EQ(verdict_by(ones_or_twos, {1, 9, 1}, {.ignored = &ignored}).wrong, 0);
  EXPECT_EQ(verdict_by(ones_or_twos, {1, 9, 9}, {.ignored = &ignored}).wrong, 1);
}

TEST(Checker, AHastyCheckLooksFirstWhereItIsToldAndThenEverywhere) {
  std::vector<double> values(20000, 1);
  values.back() = 9;
  const Verdict told =
      verdict_by(each_one_or_two, values, {.stops_at_first_wrong = true, .likely_wrong = 19999});
  EXPECT_TRUE(told.failed());
  EXPECT_EQ(told.strength.outputs, 1);
  EXPECT_TRUE(
      verdict_by(each_one_or_two, values, {.stops_at_first_wrong = true, .likely_wrong = 3}).failed());
}

TEST(Checker, TilesHoldEachOutputOnce) {
  for_many_seeds([](uint64_t seed) {
    Random random(seed, "", 0);
    const Problem problem =
        problem_with_output({random.between(1, 3), random.between(1, 40), random.between(1, 150)});
    OutputReference matrices(problem.outputs[0], {&kF32});
    cut_into_tiles(matrices, random.between(1, 50), random.between(1, 200));
    const OutputReference flat =
        pointwise(problem.outputs[0], {&kF32}, {.outputs_per_tile = random.between(50, 20000)});
    for (const OutputReference& reference : {matrices, flat}) {
      std::vector<int> visits(static_cast<size_t>(reference.spec.size()));
      reference.for_each_tile([&](const OutputTile& tile) {
        for (const int64_t row : tile.region.rows) {
          for (const int64_t column : tile.region.columns)
            ++visits.at(reference.index_of(tile.matrix, row, column));
        }
        return true;
      });
      ASSERT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
    }
  });
}

TEST(Checker, EveryRowAndColumnOfAClassIsChecked) {
  const Problem problem = problem_with_output({4, 3});
  OutputReference ones = constant(problem, 1);
  ones.columns = 3;
  ones.for_each_tile = [](const TileVisit& visit) { visit({0, {{0}, {0}}, {{1, 2, 3}}, {0, 0, 0}}); };
  for (int64_t at = 0; at < 12; ++at) {
    std::vector<double> values(12, 1);
    values[at] = 2;
    const Verdict verdict = prove(ones, output_with_values(problem.outputs[0], values));
    EXPECT_THAT((std::array{verdict.wrong, verdict.strength.outputs}), ElementsAre(1, 12)) << at;
  }
}

}  // namespace
}  // namespace fpconform
