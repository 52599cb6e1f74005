// What a probe asks of conversions and quantizers.

#include "engine/probe.h"

#include <fmt/format.h>

#include <cmath>

#include "engine/causes.h"
#include "engine/selection.h"
#include "framework/error.h"
#include "framework/staging.h"
#include "references/rounding.h"

namespace fpconform {
namespace {

// The first case that the patterns select and the backend runs, in their order.
struct Sample {
  std::string id;
  Problem problem;
  Outputs outputs;
};

std::optional<Sample> first_that_runs(const Prober& prober, const std::vector<Case>& cases,
                                      const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    for (const Case& test : cases) {
      if (!selects(pattern, test.id)) continue;
      Problem problem = test.problem(1, 0);
      if (std::optional<Outputs> outputs = prober.launch(test.id, problem))
        return Sample{test.id, std::move(problem), *std::move(outputs)};
    }
  }
  return std::nullopt;
}

// `right` if the outputs are, and else what explains them.
std::string behaviour(const Sample& sample, const std::string& right) {
  const Declaration open;
  const Failure failure(sample.problem, sample.outputs, open);
  return failure.verdict.failed() ? sole_cause(causes_of(failure)).text : right;
}

// What the kernel made of the first input that `is_wanted`.
template <class IsWanted>
double result_for(const Sample& sample, IsWanted is_wanted) {
  const Tensor& x = sample.problem.input("x");
  int64_t i = 0;
  while (i + 1 < x.size() && !is_wanted(x.value(i))) ++i;
  return output(sample.outputs, "out").tensor.value(i);
}

void probe_conversions(const Prober& prober, const std::vector<Case>& cases, ProbeReport& report) {
  const auto sample = [&](const std::string& rest) {
    return first_that_runs(
        prober, cases,
        {"convert/f32-e4m3/" + rest, "convert/f32-e4m3fnuz/" + rest, "convert/f32-e5m2*/" + rest});
  };
  const std::optional<Sample> ties = sample("rne-*/ties");
  if (!ties) {
    report.answers.emplace_back("conversion", "not measured: it takes no f32 to FP8");
    return;
  }
  report.answers.emplace_back("rounding", behaviour(*ties, "nearest-even, once"));
  for (const std::string rule : {"sat", "nosat"}) {
    const std::optional<Sample> overflow = sample("rne-" + rule + "/overflow");
    if (!overflow) continue;
    const double infinity = result_for(*overflow, [](double x) { return x == kInfinity; });
    report.answers.emplace_back(
        "overflow, " + rule, fmt::format("1e30 gives {}, and infinity {}",
                                         result_for(*overflow, [](double x) { return x > 1e30; }), infinity));
    if (rule == "sat")
      report.declaration.emplace_back("saturated_infinity", std::isfinite(infinity) ? "max" : "nonfinite");
  }
  if (const std::optional<Sample> nans = sample("rne-*/nans"))
    report.answers.emplace_back("NaN", behaviour(*nans, "kept, whatever its payload"));
  if (const std::optional<Sample> small = sample("rne-*/underflow")) {
    const double least = magnitude_value(output(small->outputs, "out").tensor.format(), 1);
    report.answers.emplace_back(
        "subnormal results",
        result_for(*small, [&](double x) { return x == least; }) == least ? "kept" : "flushed");
  }
}

void probe_scale_rule(const Prober& prober, const std::vector<Case>& cases, ProbeReport& report) {
  std::vector<std::string> answers;
  for (const std::string asked : {"floor", "ceil", "rceil", "even"}) {
    const std::string rest = "/mx32-" + asked + "/maxima";
    if (const std::optional<Sample> sample =
            first_that_runs(prober, cases, {"quantize/*-e4m3" + rest, "quantize/*" + rest}))
      answers.push_back(behaviour(*sample, asked));
  }
  report.answers.emplace_back(
      "MX scale rule", answers.empty() ? "not measured: it takes no MX quantize" : join(answers, "; "));
}

}  // namespace

std::optional<Outputs> Prober::launch(const std::string& id, const Problem& problem) const {
  if (!takes(backend_, id) || backend_.limits.lacks(problem)) return std::nullopt;
  Observation seen = observe(executor_, problem, Filler::nan);
  if (seen.reply.outcome == Outcome::unsupported || seen.reply.outcome == Outcome::unavailable)
    return std::nullopt;
  if (seen.reply.outcome != Outcome::ok)
    throw UsageError(fmt::format("{} cannot be probed, since it fails {}: {}", backend_.name, id,
                                 seen.reply.value("reason")));
  return std::move(seen.outputs);
}

ProbeReport probe(Backend& backend) {
  if (!backend.info().available) return {{{"unavailable", backend.info().reason}}, {}};
  const std::unique_ptr<Executor> executor = backend.take_executor();
  const Prober prober(backend.info(), *executor);
  const std::vector<Case> cases = all_cases({.shapes = backend.info().limits.shapes});
  ProbeReport report;
  probe_conversions(prober, cases, report);
  probe_scale_rule(prober, cases, report);
  probe_sums(prober, report);
  return report;
}

}  // namespace fpconform
