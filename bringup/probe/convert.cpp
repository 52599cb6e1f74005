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
  const Declaration& declared = prober.backend().declaration;
  const auto sample = [&](const std::string& rest) {
    return prober.first_that_runs({"convert/f32-e4m3/" + rest, "convert/f32-e4m3fnuz/" + rest,
                                   "convert/f32-e5m2*/" + rest, "convert/*-e*m*/" + rest,
                                   "convert/*/" + rest});
  };
  std::optional<Sample> ties = sample("rne-*/ties");
  // A narrow source has one case for all of its codes.
  if (!ties) ties = sample("rne-*/*");
  if (!ties) return report.leave_out("conversion", "it takes none to nearest-even");
  add_behaviour(report, "rounding", *ties, "nearest-even, once", declared);
  for (const std::string rule : {"sat", "nosat"}) {
    const std::optional<Sample> overflow = sample("rne-" + rule + "/overflow");
    if (!overflow) continue;
    const double infinity = result_for(*overflow, [](double x) { return x == kInfinity; });
    ProbeRow& row = add_behaviour(report, "overflow, " + rule, *overflow, "", declared);
    const Tensor& x = overflow->problem.input("x");
    double largest = 0;
    for (int64_t i = 0; i < x.size(); ++i)
      largest = std::isfinite(x.value(i)) ? std::max(largest, x.value(i)) : largest;
    row.measured =
        fmt::format("{:.3g} gives {:g}, and infinity {:g}", largest,
                    result_for(*overflow, [&](double value) { return value == largest; }), infinity);
    row.declared =
        rule == "sat" ? "saturated_infinity = " + declared.value_of("saturated_infinity") : "not finite";
    if (rule == "sat")
      report.declaration.emplace_back("saturated_infinity", std::isfinite(infinity) ? "max" : "nonfinite");
  }
  if (const std::optional<Sample> nans = sample("rne-*/nans"))
    add_behaviour(report, "NaN", *nans, "kept, whatever its payload", declared);
  if (const std::optional<Sample> small = sample("rne-*/underflow"))
    add_behaviour(report, "subnormal results", *small, "kept", declared);
}

}  // namespace fpconform
