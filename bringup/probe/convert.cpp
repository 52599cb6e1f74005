// What a probe asks of conversions.

#include <fmt/format.h>

#include <cmath>

#include "bringup/probe/probe.h"

namespace fpconform {
namespace {

// What the kernel made of the first input that `is_wanted`.
template <class IsWanted>
double result_for(const Sample& sample, IsWanted is_wanted) {
  const Tensor& x = sample.problem.input("x");
  int64_t i = 0;
  while (i + 1 < x.size() && !is_wanted(x.value(i))) ++i;
  return output(sample.outputs, "out").tensor.value(i);
}

}  // namespace

void probe_conversions(const Prober& prober, ProbeReport& report) {
  const auto sample = [&](const std::string& rest) {
    return prober.first_that_runs(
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

}  // namespace fpconform
