// What a probe asks of quantizers.

#include "bringup/probe/probe.h"

namespace fpconform {

void probe_scale_rule(const Prober& prober, ProbeReport& report) {
  const size_t earlier = report.rows.size();
  for (const std::string asked : {"floor", "ceil", "rceil", "even"}) {
    const std::string rest = "/mx32-" + asked + "/maxima";
    if (const std::optional<Sample> sample =
            prober.first_that_runs({"quantize/*-e4m3" + rest, "quantize/*" + rest}))
      add_behaviour(report, "MX scale rule " + asked, *sample, asked, prober.backend().declaration);
  }
  if (report.rows.size() == earlier) report.leave_out("MX scale rule", "it takes no MX quantize");
}

}  // namespace fpconform
