#include "bringup/qualify/layout_check.h"

#include <fmt/format.h>

#include <set>

#include "cases/values.h"
#include "engine/run/run_case.h"
#include "engine/run/selection.h"

namespace fpconform {
namespace {

// Every format holds these, under any scale that a quantizer chooses for them.
Case with_trivial_values(Case test) {
  test.id += "/trivial";
  test.parts = 1;
  test.build = [build = test.build](Random& random, int part) {
    Problem problem = build(random, part);
    Tensor& x = problem.input("x");
    for (int64_t i = 0; i < x.size(); ++i) store(x, i, power_of_two(static_cast<int>(random.below(3))));
    return problem;
  };
  return test;
}

std::vector<Case> trivial_cases(const BackendInfo& backend) {
  std::vector<Case> cases = select_for(
      backend, {"matmul/e*-f32/unscaled/neutral", "matmul/e*-f32/mx*/mixed", "matmul/e*-f32/nvfp4/mixed"},
      Tier::standard);
  for (Case& test : select_for(backend,
                               {"convert/f32-e*/rne-*/ties", "convert/e*-f32/rne-*/every-code",
                                "quantize/f32-*/mx32-floor/random"},
                               Tier::standard))
    cases.push_back(with_trivial_values(std::move(test)));
  return cases;
}

}  // namespace

bool runs_bundled_kernels(const Backend& backend) {
  return !backend.description().value("fpconform.own_kernels").empty();
}

LayoutCheck check_layouts(const BackendInfo& backend, Executor& executor,
                          const std::atomic<bool>& cancelled) {
  LayoutCheck check;
  std::set<std::string> failed;
  for (const Case& test : trivial_cases(backend)) {
    const std::optional<Result> result = run_case(test, 1, backend, executor, cancelled);
    if (!result) break;
    for (const std::string& kernel : result->implementations) {
      if (!contains(check.kernels, kernel)) check.kernels.push_back(kernel);
    }
    for (const std::string& kernel : result->failed_implementations) {
      if (failed.insert(kernel).second) check.failures.emplace_back(kernel, test.id);
    }
  }
  return check;
}

std::vector<std::string> blame_bundled_kernels(const LayoutCheck& check, const BackendInfo& backend,
                                               const std::vector<std::string>& libraries, RunReport& report) {
  std::vector<std::string> blamed;
  for (const auto& failure : check.failures) {
    const bool is_confirmed = std::ranges::any_of(report.results, [&](const Result& result) {
      return result.id == failure.second && result.verdict.wrong > 0 && contains(libraries, result.backend);
    });
    if (!is_confirmed) blamed.push_back(failure.first);
  }
  for (Result& result : report.results) {
    const std::vector<std::string> failed = result.failed_implementations;
    if (result.backend != backend.name || result.status != Status::fail || failed.empty() ||
        !std::ranges::all_of(failed, [&](const std::string& kernel) { return contains(blamed, kernel); }))
      continue;
    result = {
        .id = result.id,
        .backend = result.backend,
        .target = result.target,
        .reason = fmt::format("fpconform's own kernel {} fails a trivial case, so it cannot judge the board",
                              join(failed, " and ")),
        .hunts = result.hunts,
        .position = result.position};
  }
  return blamed;
}

}  // namespace fpconform
