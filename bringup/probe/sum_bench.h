#pragma once

// Launches aimed sums on one matmul family of a backend, and keeps what came back.

#include <memory>
#include <optional>

#include "bringup/probe/probe.h"
#include "cases/matmul/aimed_sums.h"
#include "references/matmul/terms.h"

namespace fpconform {

// One launch and its outputs. Only the first `depth` K positions hold products.
struct SumLaunch {
  SumLaunch(Sample launched, int64_t used_depth)
      : sample(std::move(launched)), terms(sample.problem, 0, declaration), depth(used_depth) {}
  SumLaunch(const SumLaunch&) = delete;
  SumLaunch& operator=(const SumLaunch&) = delete;
  ~SumLaunch() = default;

  bool has_c() const { return sample.problem.find_input("c") != nullptr; }

  Sample sample;
  Declaration declaration;
  MatmulTerms terms;
  int64_t depth;
};

// One output of a launch.
struct MeasuredSum {
  std::shared_ptr<const SumLaunch> launch;
  int64_t row;
  int64_t column;
};
using MeasuredSums = std::vector<MeasuredSum>;

class SumBench {
 public:
  enum class TakesC : uint8_t { yes, refuses, ignores };

  // Returns the families that the backend runs, of which the first shows the most. The others are a few that
  // should add in the same way.
  static std::vector<SumBench> find(const Prober& prober);

  const std::string& family() const { return family_; }
  TakesC takes_c() const { return takes_c_; }
  // Returns what the kernel of this family is declared to do.
  const Declaration& declared() const { return declared_; }

  // Launches each kind of sum so many times, with c and without. Returns nothing if the kernel refuses the
  // depth.
  MeasuredSums measure(std::span<const SumKind> kinds, const StepFit& step, int64_t depth, int launches);

 private:
  SumBench(const Prober& prober, const Case& without_c, const Case& with_c);

  static std::optional<SumBench> open(const Prober& prober, const Case& without_c, const Case& with_c);
  Problem blank(const Resize& generator, int64_t depth) const;

  const Prober* prober_;
  std::string family_;
  Resize without_c_;
  Resize with_c_;
  TakesC takes_c_ = TakesC::refuses;
  int64_t least_depth_ = 1;  // The kernel takes multiples of this.
  Declaration declared_;
  Random random_;
};

}  // namespace fpconform
