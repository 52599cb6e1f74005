// What a probe asks of quantizers.

#include "bringup/probe/probe.h"

namespace fpconform {

void probe_scale_rule(const Prober& prober, ProbeReport& report) {
  std::vector<std::string> answers;
  for (const std::string asked : {"floor", "ceil", "rceil", "even"}) {
    const std::string rest = "/mx32-" + asked + "/maxima";
    if (const std::optional<Sample> sample =
            prober.first_that_runs({"quantize/*-e4m3" + rest, "quantize/*" + rest}))
      answers.push_back(behaviour(*sample, asked));
  }
  report.answers.emplace_back(
      "MX scale rule", answers.empty() ? "not measured: it takes no MX quantize" : join(answers, "; "));
}

}  // namespace fpconform
