#include "engine/gate/gate.h"

#include "engine/gate/targets.h"
#include "tests/support.h"

namespace fpconform {
namespace {

Result result(const std::string& id, Status status, Evidence evidence = Evidence::hardware) {
  return {.id = id, .backend = "hip", .target = "gfx1201", .evidence = evidence, .status = status};
}

int exit_code(const std::vector<Result>& results, const std::vector<std::string>& required = {}) {
  RunReport report{.required_targets = required,
                   .backends = {{.name = "hip",
                                 .available = true,
                                 .target = "gfx1201",
                                 .documented = {"mul/*", "matmul/*"}}},
                   .results = results,
                   .planned = std::ssize(results)};
  report.unmet_requirements = unmet_requirements(report);
  return static_cast<int>(exit_code_of(report));
}

const Result kPass = result("mul/a", Status::pass);

TEST(Gate, OnlyFourStatusesFailARun) {
  for (const Status status : {Status::fail, Status::crash, Status::timeout, Status::unexpected_pass}) {
    EXPECT_EQ(exit_code({kPass, result("add/a", status)}), 1);
  }
  for (const Status status : {Status::waived, Status::unsupported, Status::skipped, Status::weak}) {
    EXPECT_EQ(exit_code({kPass, result("add/a", status)}), 0);
  }
}

TEST(Gate, ASkipIsNoPass) {
  for (const Status status : {Status::unsupported, Status::skipped, Status::weak}) {
    EXPECT_EQ(exit_code({result("add/a", status)}), 77);
  }
}

TEST(Gate, AFailureWinsOverAnAbsentTarget) {
  EXPECT_EQ(exit_code({kPass}, {"gfx1250"}), 3);
  EXPECT_EQ(exit_code({result("mul/a", Status::fail)}, {"gfx1250"}), 1);
}

TEST(Gate, ARequiredTargetNeedsAHardwarePassForEachDocumentedOperation) {
  EXPECT_EQ(exit_code({kPass}, {"gfx1201"}), 0);
  EXPECT_EQ(exit_code({kPass, result("add/a", Status::unsupported)}, {"gfx1201"}), 0);
  EXPECT_EQ(exit_code({result("mul/a", Status::pass, Evidence::emulated)}, {"gfx1201"}), 3);
  for (const Status status : {Status::unsupported, Status::skipped, Status::weak, Status::waived}) {
    EXPECT_EQ(exit_code({kPass, result("matmul/a", status)}, {"gfx1201"}), 3) << name_of(status);
  }
  EXPECT_EQ(exit_code({kPass, result("mul/b", Status::unsupported)}, {"gfx1201"}), 3);
}

TEST(Gate, ADeadBoardAmongAllDevicesFailsARequiredTarget) {
  RunReport report{
      .required_targets = {"gfx1201"},
      .backends = {{.name = "hip:aot@0", .available = true, .target = "gfx1201"}, {.name = "cuda"}},
      .results = {kPass}};
  report.results[0].backend = "hip:aot@0";
  EXPECT_THAT(unmet_requirements(report), testing::IsEmpty());
  report.backends.push_back({.name = "hip@1", .reason = "it is off the bus", .device_number = 1});
  EXPECT_THAT(unmet_requirements(report),
              testing::ElementsAre("gfx1201 did not run on hip@1: it is off the bus"));
}

TEST(Gate, ATargetIsNotKnownByTheStartOfItsName) { EXPECT_EQ(exit_code({kPass}, {"gfx120"}), 3); }

}  // namespace
}  // namespace fpconform
