#pragma once

// Kernels that are wrong in one small way, and kernels that differ in ways that are right.

#include <string>
#include <vector>

#include "backends/faulty/kernel.h"

namespace fpconform::faulty {

struct Entry {
  std::string name;
  std::string kind;   // the class of its fault; "" for a right kernel
  std::string cause;  // that diagnosis should name
  std::string what;
  Steps steps;
  std::string report;       // a public report of this mechanism, as OWNER/REPOSITORY/issues/N on GitHub
  std::string accumulator;  // that it claims, if not fp32
  std::vector<std::string> cases;
  Properties declares;  // beside the accumulator
  Properties facts;     // more keys of its reply to `open`
};

// Collects entries under the cases that they take and their kind.
class Catalogue {
 public:
  void section(std::vector<std::string> cases, std::string kind) {
    cases_ = std::move(cases);
    kind_ = std::move(kind);
  }
  Entry& add(std::string name, std::string cause, std::string what, Steps steps, std::string report = "") {
    return entries_.emplace_back(Entry{std::move(name), kind_, std::move(cause), std::move(what),
                                       std::move(steps), std::move(report), "", cases_});
  }
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<std::string> cases_;
  std::string kind_;
  std::vector<Entry> entries_;
};

void add_attention_faults(Catalogue& catalogue);
void add_shape_faults(Catalogue& catalogue);
void add_stochastic_faults(Catalogue& catalogue);
void add_conversion_faults(Catalogue& catalogue);
void add_elementwise_faults(Catalogue& catalogue);
void add_flag_faults(Catalogue& catalogue);
void add_large_faults(Catalogue& catalogue);
void add_matmul_faults(Catalogue& catalogue);
void add_quantize_faults(Catalogue& catalogue);
// The kernels of the following understand every rare word.
void add_grouped_faults(Catalogue& catalogue);
void add_integer_faults(Catalogue& catalogue);
void add_weight_only_faults(Catalogue& catalogue);
void add_paged_faults(Catalogue& catalogue);
void add_fused_faults(Catalogue& catalogue);
void add_scale_layout_faults(Catalogue& catalogue);
void add_hazard_faults(Catalogue& catalogue);

// Steps that faults of several operations share.
Steps rounding_as(Rounding rounding);
Steps rounding_through(const Format& detour);
Steps overflowing_as(Overflow overflow);
// `change` gets the value that was read for each code of the tensors that `which` picks.
Steps reading(std::function<bool(const Site&)> which,
              std::function<double(const Format&, Code, double value)> change);
Steps replacing(std::string_view tensor, const std::function<double(double value)>& change);
Steps reading_other_family();
Steps flushing_inputs();

}  // namespace fpconform::faulty
