// The backend faulty:NAME.

#include "backends/faulty/catalogue.h"

namespace fpconform::faulty {
namespace {

class Kernels {
 public:
  Kernels(const std::string& name, int32_t device, const backend::Reply& reply) {
    backend::require_only_device(device, "the processor", reply);
    Catalogue catalogue;
    for (const auto add :
         {add_conversion_faults, add_elementwise_faults, add_quantize_faults, add_matmul_faults,
          add_large_faults, add_shape_faults, add_attention_faults, add_stochastic_faults, add_flag_faults})
      add(catalogue);
    const auto with_common_words = std::ssize(catalogue.entries());
    for (const auto add : {add_grouped_faults, add_integer_faults, add_weight_only_faults, add_paged_faults,
                           add_fused_faults, add_scale_layout_faults, add_hazard_faults})
      add(catalogue);
    if (name.empty()) {
      for (const Entry& entry : catalogue.entries()) reply.add("route", entry.name);
      return;
    }
    const auto entry = std::ranges::find(catalogue.entries(), name, &Entry::name);
    if (entry == catalogue.entries().end())
      throw backend::Unsupported("no kernel '" + name + "': `fpconform devices` lists them");
    steps_ = entry->steps;
    reply.add("target", "cpu");
    reply.add("evidence", "emulated");
    reply.add("note", (entry->kind.empty() ? "Right: " : "Wrong on purpose: ") + entry->what + ".");
    if (!entry->report.empty()) reply.add("note", "As in https://github.com/" + entry->report);
    if (!entry->accumulator.empty()) reply.add("declare.accumulator", entry->accumulator);
    for (const auto& [key, value] : entry->declares) reply.add(("declare." + key).c_str(), value);
    for (const auto& [key, value] : entry->facts) reply.add(key.c_str(), value);
    if (entry - catalogue.entries().begin() >= with_common_words) reply.add("understands", "*");
    reply.add("fault.kind", entry->kind);
    reply.add("fault.cause", entry->cause);
    for (const std::string& pattern : entry->cases) reply.add("takes", pattern);
  }

  void run(const backend::Call& call, const backend::Reply& /*reply*/) const { run_steps(steps_, call); }

 private:
  Steps steps_;
};

}  // namespace
}  // namespace fpconform::faulty

const fpconform_backend* fpconform_get_backend() {
  return &fpconform::backend::kBackendOf<fpconform::faulty::Kernels>;
}
