// A run with a budget. The choice of cases is tested on a clock that the tests keep themselves.

#include "engine/run/time_budget.h"

#include <set>

#include "engine/gate/gate.h"
#include "engine/run/selection.h"
#include "engine/run/shards.h"
#include "tests/program.h"

namespace fpconform {
namespace {

using testing::HasSubstr;

// Plays a backend that takes so long for each launch and for each step.
struct SimulatedBackend {
  double per_launch;
  double per_step;

  double seconds_of(const Case& test) const {
    return test.parts * test.launches *
           (per_launch + (per_step * static_cast<double>(steps_shown_by_id(test))));
  }

  // Returns the cases that ran, and leaves in `left` the time that was not used.
  std::vector<const Case*> run(const std::vector<Case>& cases, double& left) const {
    CaseQueue queue(cases, 1);
    std::vector<const Case*> ran;
    while (const std::optional<size_t> index = queue.take(left)) {
      const double seconds = seconds_of(*ran.emplace_back(&cases[*index]));
      left -= seconds;
      queue.learn(*index, {.status = Status::pass, .seconds = seconds});
    }
    return ran;
  }
};

const std::vector<Case>& shaped_matmuls() {
  static const std::vector<Case> cases = [] {
    std::vector<Case> all = select_cases({"matmul/e4m3-e4m3-*"}, Tier::standard, {});
    std::erase_if(
        all, [](const Case& test) { return steps_shown_by_id(test) == 0 || test.parts * test.launches > 2; });
    return all;
  }();
  return cases;
}

TEST(TimeBudget, IsUsedUpAndNeverExceededAtAnySpeed) {
  for (const SimulatedBackend backend : {SimulatedBackend{0, 1e-4}, {0.5, 1e-9}, {0.05, 1e-5}}) {
    double left = 600;
    const std::vector<const Case*> ran = backend.run(shaped_matmuls(), left);
    EXPECT_GE(left, 0);
    EXPECT_LT(left, 60);
    EXPECT_LT(ran.size(), shaped_matmuls().size());
    EXPECT_EQ(std::set(ran.begin(), ran.end()).size(), ran.size());
  }
}

TEST(TimeBudget, LeavesNothingOutThatItHasTimeFor) {
  double left = 1e9;
  EXPECT_EQ((SimulatedBackend{0.01, 1e-6}.run(shaped_matmuls(), left).size()), shaped_matmuls().size());
}

TEST(TimeBudget, ReachesEachGeneratorAndFamilyLongBeforeThePlainOrder) {
  const auto breadth_of = [](const std::vector<const Case*>& cases) {
    std::set<std::string_view> generators;
    std::set<std::string_view> families;
    for (const Case* test : cases) {
      generators.insert(test->aim.name);
      families.insert(test->stem().substr(0, test->stem().rfind('/')));
    }
    return std::pair(generators.size(), families.size());
  };
  const SimulatedBackend backend{1, 0};
  double left = 300;
  const std::vector<const Case*> ran = backend.run(shaped_matmuls(), left);
  std::vector<const Case*> all;
  for (const Case& test : shaped_matmuls()) all.push_back(&test);
  EXPECT_EQ(breadth_of(ran), breadth_of(all));
  const std::vector first(all.begin(), all.begin() + std::ssize(ran));
  EXPECT_LT(2 * breadth_of(first).second, breadth_of(all).second);
}

TEST(TimeBudget, ALimitedRunNeedsAPassOfEachDocumentedOperation) {
  const auto exit_code_without = [](const std::string& id) {
    RunReport report{
        .required_targets = {"chip"},
        .backends = {{.name = "sim", .available = true, .target = "chip", .documented = {"mul/*", "add/*"}}},
        .results = {{.id = "mul/a", .backend = "sim", .evidence = Evidence::hardware, .status = Status::pass},
                    {.id = id, .backend = "sim", .was_left_out = true}},
        .planned = 2};
    decide(report);
    return report.exit_code;
  };
  EXPECT_EQ(exit_code_without("mul/b"), ExitCode::passed);
  EXPECT_EQ(exit_code_without("add/a"), ExitCode::target_unmet);
}

// Each case takes this board at least half a second, so the two cannot both fit on any machine.
TEST(TimeBudget, LeftOutCasesAreSkippedAndResumeRunsThem) {
  const Scratch scratch;
  const Words command{"run",
                      "neg/e4m3/*/every-code",
                      "--backend",
                      test_module("unreliable") + ":dawdle",
                      "--repeat",
                      "2",
                      "--resume",
                      "--journal",
                      scratch.path("journal")};
  const Finished limited = run_program(command + Words{"--budget", "1"});
  EXPECT_GT(limited.count("skipped"), 0);
  EXPECT_EQ(limited.exit_code, limited.count("pass") > 0 ? 0 : 77);
  EXPECT_THAT(limited.out, HasSubstr("budget"));
  const Finished whole = run_program(command);
  EXPECT_EQ(whole.exit_code, 0);
  EXPECT_THAT(whole.statuses(), testing::Each("pass"));
}

TEST(TimeBudget, AFailureIsStillExplained) {
  const Finished run = run_program({"run", "neg/e4m3", "--backend", test_module("unreliable") + ":miscompute",
                                    "--budget", "1h", "--jobs", "2", "--reproducers", ""});
  EXPECT_EQ(run.exit_code, 1);
  EXPECT_THAT(run.statuses(), testing::Each("fail"));
  EXPECT_THAT(run.out, testing::Not(HasSubstr("unexamined")));
}

TEST(TimeBudget, IsRefusedWhereItHasNoMeaning) {
  EXPECT_THAT(run_program({"run", "neg", "--budget", "soon"}).err, HasSubstr("--budget is 'soon'"));
  EXPECT_THAT(run_program({"run", "neg", "--budget", "1m", "--duration", "1h"}).err, HasSubstr("drop one"));
}

}  // namespace
}  // namespace fpconform
