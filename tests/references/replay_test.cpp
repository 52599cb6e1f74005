// The rounding and the statistics with which a user's own reference is replayed.

#include <cmath>

#include "cases/random.h"
#include "references/numerics/rounding.h"
#include "references/replay/replayed_call.h"
#include "references/replay/step_errors.h"
#include "references/units/unit.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using Doubles = std::vector<double>;
using testing::AllOf;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::Gt;
using testing::HasSubstr;
using testing::Lt;

Doubles normals_around(Random& random, size_t count, double mean) {
  Doubles values(count);
  for (double& value : values) value = mean + random.normal();
  return values;
}

Doubles with_noise(Random& random, Doubles values, double deviation) {
  for (double& value : values) value += deviation * random.normal();
  return values;
}

Doubles after_step(Doubles values, int replay, StepKind kind, const Format& format,
                   const Properties& keys = {}) {
  StepErrors(declared(keys), replay).round(values, kind, format, 5);
  return values;
}

// Returns the root mean square of the relative errors that one round of replays gives a step.
double deviation_of_step(StepKind kind, const Format& format, const Properties& keys = {}) {
  Random random(1, "steps", 0);
  const Doubles exact = normals_around(random, 512, 10);
  double squares = 0;
  for (int replay = 0; replay < kReplaysOfRound; ++replay) {
    const Doubles values = after_step(exact, replay, kind, format, keys);
    for (size_t i = 0; i < exact.size(); ++i)
      squares += ((values[i] / exact[i]) - 1) * ((values[i] / exact[i]) - 1);
  }
  return std::sqrt(squares / (512.0 * kReplaysOfRound));
}

TEST(StepErrors, AreAsLargeAsTheFormatAndTheDeclarationSay) {
  const auto about = [](double deviation) { return DoubleNear(deviation, 0.15 * deviation); };
  EXPECT_THAT(deviation_of_step(StepKind::arithmetic, kBf16), about(rounding_deviation(7)));
  EXPECT_THAT(deviation_of_step(StepKind::copy, kF16), about(rounding_deviation(10)));
  EXPECT_THAT(deviation_of_step(StepKind::arithmetic, kF32), AllOf(Gt(rounding_deviation(23)), Lt(0x1p-23)));
  EXPECT_THAT(deviation_of_step(StepKind::arithmetic, kF32, {{"intermediate", "f16"}}),
              about(rounding_deviation(10)));
  EXPECT_LT(deviation_of_step(StepKind::copy, kF32, {{"intermediate", "f16"}}), 0x1p-23);
  EXPECT_THAT(deviation_of_step(StepKind::function, kF32, {{"function_ulps", "1024"}}) /
                  deviation_of_step(StepKind::function, kF32),
              about(64));
}

TEST(StepErrors, SpareWhatFitsAndGiveEqualValuesEqualErrors) {
  const Doubles fitting{0, 1, -3, 0.15625, kInfinity, -kInfinity};
  bool has_moved_quotient = false;
  for (int replay = 0; replay < kReplaysOfRound; ++replay) {
    EXPECT_EQ(after_step(fitting, replay, StepKind::arithmetic, kBf16), fitting);
    EXPECT_TRUE(std::isnan(after_step({kNan}, replay, StepKind::function, kF16)[0]));
    const Doubles equal = after_step(Doubles(3000, 0.1), replay, StepKind::arithmetic, kBf16);
    EXPECT_THAT(equal, Each(equal[0]));
    has_moved_quotient = has_moved_quotient || after_step({3}, replay, StepKind::quotient, kF32)[0] != 3;
  }
  EXPECT_TRUE(has_moved_quotient);
}

TEST(StepErrors, OverflowInSomeReplaysButNeverInAnOperand) {
  int overflows = 0;
  for (int replay = 0; replay < kReplaysOfRound; ++replay) {
    overflows += std::isinf(after_step({1e5}, replay, StepKind::arithmetic, kF16)[0]) ? 1 : 0;
    EXPECT_NEAR(after_step({1e5}, replay, StepKind::operand, kF16)[0], 1e5, 100);
  }
  EXPECT_THAT(overflows, AllOf(Gt(0), Lt(kReplaysOfRound / 2)));
}

TEST(StepErrors, DrawWithAMeanOfZeroAndADeviationOfOne) {
  const StepErrors errors(declared({}), 3);
  double sum = 0;
  double squares = 0;
  for (uint64_t step = 0; step < 10000; ++step) {
    const double drawn = errors.draw(step);
    ASSERT_GT(std::fabs(drawn), 0.5);
    sum += drawn;
    squares += drawn * drawn;
  }
  EXPECT_NEAR(sum / 10000, 0, 0.04);
  EXPECT_NEAR(squares / 10000, 1, 0.04);
}

struct SumsOnUnit {
  const char* unit;
  const Format* format;
};

// Returns the largest error of 64 sums on the unit's model, in deviations of the loss that is given for them.
double worst_share_of_loss(const SumsOnUnit& sums, const Doubles& a, const Doubles& b, int64_t terms) {
  const Declaration declaration = declared({{"accumulator", sums.unit}});
  const SumLoss loss = SumArithmetic::of_product(declaration, *sums.format, *sums.format).loss(terms, a, b);
  double worst = 0;
  for (int64_t i = 0; i < 64; ++i) {
    const std::span left = std::span(a).subspan(i / 8 * terms, terms);
    const std::span right = std::span(b).subspan(i % 8 * terms, terms);
    double exact = 0;
    double squares = 0;
    for (int64_t k = 0; k < terms; ++k) {
      exact += left[k] * right[k];
      squares += left[k] * right[k] * left[k] * right[k];
    }
    const double got =
        decode(kF32, run_unit(*declaration.accumulator, {sums.format, left}, {sums.format, right}, 0));
    const double deviation =
        std::hypot(loss.spread * std::sqrt(squares), loss.scatter * exact, loss.drift * exact);
    worst = std::max(worst, std::fabs(got - exact) / deviation);
  }
  return worst;
}

TEST(SumArithmetic, CoversWhatTheUnitsModelsLose) {
  for (const SumsOnUnit sums :
       {SumsOnUnit{"fp32", &kF16}, {"ampere", &kF16}, {"hopper-fp8", &kE4m3}, {"blackwell-fp8", &kE5m2}}) {
    double worst = 0;
    for (const int64_t terms : {96, 1024}) {
      for (const std::string kind : {"constant", "one-signed", "random"}) {
        Random random(1, kind, static_cast<int>(terms));
        const auto operand = [&] {
          Doubles values = normals_around(random, 8 * terms, 0);
          if (kind == "constant") std::ranges::fill(values, 0.3 + random.uniform());
          for (double& value : values)
            value = round_to(kind == "random" ? value : std::fabs(value), *sums.format);
          return values;
        };
        const Doubles a = operand();
        const double share = worst_share_of_loss(sums, a, operand(), terms);
        // The least reach is 4.5 deviations.
        EXPECT_LT(share, 4.5) << sums.unit << ", " << terms << " terms, " << kind;
        worst = std::max(worst, share);
      }
    }
    EXPECT_GT(worst, 0.3) << "the loss is far larger than that of " << sums.unit;
  }
}

TEST(SumArithmetic, RunsNoReductionOnAMatrixUnit) {
  const Doubles terms(1024, 0.7);
  const Declaration hopper = declared({{"accumulator", "hopper-fp8"}});
  EXPECT_FALSE(SumArithmetic::of_reduction(hopper).needs_sample(16));
  EXPECT_LT(SumArithmetic::of_reduction(hopper).loss(1024, terms, {}).drift, 1e-4);
  EXPECT_GT(SumArithmetic::of_product(hopper, kE4m3, kE4m3).loss(1024, terms, terms).drift, 1e-4);
  EXPECT_GT(SumArithmetic::of_reduction(declared({{"split_sums", "bf16"}})).loss(1024, terms, {}).scatter,
            1e-3);
}

TEST(Deviations, ReachBeyondEveryNewSampleButNotMuchFurther) {
  Random random(1, "deviations", 0);
  const Doubles exact = normals_around(random, 4096, 0);
  Deviations deviations(exact, 64);
  for (int replay = 0; replay < kReplaysOfRound; ++replay) deviations.add(with_noise(random, exact, 1e-3));
  EXPECT_THAT(deviations.deviations(), Each(AllOf(Gt(0.6e-3), Lt(4e-3))));
  const std::span reach = deviations.reach();
  // Random::normal stays within 3.5 deviations.
  EXPECT_THAT(Doubles(reach.begin(), reach.end()), Each(AllOf(Gt(3.5e-3), Lt(20e-3))));
}

TEST(Deviations, KeepTheRangeOfErrorsAndNoteReplaysThatAreNotFinite) {
  Deviations deviations({1, 2, kNan, kInfinity, 5}, 5);
  deviations.add(Doubles{1.5, kInfinity, kNan, kInfinity, 5});
  deviations.add(Doubles{0.75, 2, kNan, 7, 5});
  EXPECT_NEAR(deviations.least_error(0), -0.25, 1e-6);
  EXPECT_NEAR(deviations.most_error(0), 0.5, 1e-6);
  std::vector<bool> strayed(5);
  for (int64_t i = 0; i < 5; ++i) strayed[i] = deviations.has_strayed(i);
  EXPECT_THAT(strayed, ElementsAre(false, true, false, true, false));
  EXPECT_EQ(deviations.reach()[4], 0);
}

TEST(Deviations, PushEachValueBothWaysAndEqualOnesAlike) {
  Random random(1, "pushes", 0);
  const Doubles exact{1, 1, 2, 3};
  Deviations deviations(exact, 4);
  std::vector<Doubles> pushed;
  for (int replay = 0; replay < kReplaysOfRound; ++replay) {
    Doubles values = with_noise(random, exact, 1e-3);
    deviations.add_or_push(values, replay);
    if (pushes_choices(replay)) pushed.push_back(values);
  }
  ASSERT_EQ(pushed.size(), 4);
  EXPECT_EQ(pushed[0][0] > 1, pushed[0][1] > 1);
  for (size_t i = 0; i < exact.size(); ++i) {
    EXPECT_NEAR(std::fabs(pushed[0][i] - exact[i]), deviations.reach()[i], 1e-12);
    EXPECT_NEAR(pushed[0][i] + pushed[1][i], 2 * exact[i], 1e-12);
  }
}

TEST(GroupLimits, PassNoiseAndNameTheGroupThatIsOff) {
  Random random(1, "groups", 0);
  const Doubles exact = normals_around(random, size_t{64} * 128, 0);
  GroupLimits limits({64, 128}, exact, Doubles(exact.size(), 1e3));
  for (int replay = 0; replay < 12; ++replay) limits.add(with_noise(random, exact, 1e-3));
  const auto finding = [&](const std::function<double(size_t, double)>& change) {
    Doubles errors = with_noise(random, Doubles(exact.size()), 1e-3);
    for (size_t i = 0; i < errors.size(); ++i) errors[i] = change(i, errors[i]);
    return limits.measure(errors);
  };
  for (int trial = 0; trial < 20; ++trial)
    EXPECT_LT(finding([](size_t, double error) { return error; }).share, 1);

  const double slope = 1.5 * limits.limit_of_slope();
  EXPECT_LT(slope, 1e-3);
  EXPECT_THAT(finding([&](size_t i, double error) { return error + (slope * exact[i]); }).text,
              HasSubstr("the whole is too large"));
  EXPECT_THAT(finding([](size_t, double error) { return 3 * error; }).text, HasSubstr("times the size"));
  const GroupFinding row = finding([](size_t i, double error) { return error - (i / 128 == 5 ? 2e-3 : 0); });
  EXPECT_THAT(row.text, HasSubstr("row 5 lies too low"));
  EXPECT_THAT(row.members, AllOf(testing::SizeIs(128), testing::Contains(5 * 128)));
  EXPECT_THAT(finding([](size_t i, double error) { return error + (i % 128 == 9 ? 2e-3 : 0); }).text,
              HasSubstr("column 9 lies too high"));
}

class ReplayedCalls : public testing::Test {
 protected:
  // Judges outputs by a reference whose replays have errors of 1e-3.
  ReplayedCall& judged(const Doubles& got, const Doubles& alternative = {}) {
    ReplayedCall& call = calls_.emplace_back(Outputs{output_with_values({"out", &kF32, {32, 64}}, got)});
    call.add_exact(exact, {});
    while (call.wants_replay()) {
      call.add_replay(0, with_noise(random, exact, 1e-3));
      if (call.replays() == kReplaysOfRound && !alternative.empty()) call.add_alternative(0, alternative);
    }
    return call;
  }

  Random random{1, "calls", 0};
  const Doubles exact = normals_around(random, size_t{32} * 64, 0);

 private:
  std::deque<ReplayedCall> calls_;
};

TEST_F(ReplayedCalls, PassInOneRoundAndCatchWhatTheyClaimTo) {
  ReplayedCall& right = judged(with_noise(random, exact, 1e-3));
  EXPECT_FALSE(right.verdict().failed() || right.verdict().is_weak());
  EXPECT_EQ(right.replays(), kReplaysOfRound);
  const double caught = right.verdict().strength.caught_above;
  EXPECT_LT(caught, 2e-3);
  Doubles large = exact;
  for (double& value : large) value *= 1 + caught;
  EXPECT_TRUE(judged(large).verdict().failed());
}

TEST_F(ReplayedCalls, TakeMoreRoundsBeforeAFailureUnlessItIsGross) {
  Doubles got = exact;
  got[70] += 0.02;
  ReplayedCall& one = judged(got);
  EXPECT_THAT(one.suspects(0), ElementsAre(70));
  EXPECT_GT(one.replays(), kReplaysOfRound);
  ReplayedCall& all = judged(with_noise(random, exact, 1));
  EXPECT_TRUE(all.verdict().failed());
  EXPECT_EQ(all.replays(), kReplaysOfRound);
}

TEST_F(ReplayedCalls, AllowAnAlternativeOnlyWhereItDiffers) {
  Doubles other = exact;
  other[70] += 1;
  EXPECT_FALSE(judged(other, other).verdict().failed());
  Doubles got = other;
  got[71] += 1;
  EXPECT_THAT(judged(got, other).suspects(0), ElementsAre(71));
}

TEST(ReplayedCall, WithoutReplaysAllowsOnlyTheRoundedExactValue) {
  const auto fails = [](double got) {
    ReplayedCall call({output_with_values({"out", &kBf16, {1}}, {got})});
    call.add_exact({1.003}, {.is_discrete = true});
    return call.verdict().failed();
  };
  EXPECT_FALSE(fails(1));
  EXPECT_TRUE(fails(1 + 0x1p-7));
}

}  // namespace
}  // namespace fpconform
