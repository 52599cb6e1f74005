// The backend model:NAME, which computes a matmul as that matrix unit would.

#include "backends/model/problem_of.h"
#include "framework/accumulator.h"
#include "framework/error.h"
#include "references/matmul/matmul.h"
#include "references/matmul/model.h"

namespace fpconform::model {
namespace {

class Kernels {
 public:
  Kernels(const std::string& name, int32_t device, const backend::Reply& reply) {
    backend::require_only_device(device, "a model", reply);
    if (name.empty()) {
      for (const Accumulator& unit : modelled_units()) reply.add("route", unit.name);
      return;
    }
    try {
      *declaration_.accumulator = parse_accumulator(name);
      check_modelled(declaration_);
    } catch (const UsageError& error) {
      throw backend::Unsupported(error.what());
    }
    reply.add("target", declaration_.accumulator->name);
    reply.add("evidence", "emulated");
    reply.add("device", "a bit-exact model on the processor");
    reply.add("takes", "matmul/e*");
    reply.add("understands", "any-format");
    reply.add("declare.accumulator", name);
  }

  void run(const backend::Call& call, const backend::Reply& reply) const {
    // It works on a copy of the inputs, for which the largest cases leave no room.
    if (call.tensor("a").raw().allocation_bytes + call.tensor("b").raw().allocation_bytes > 1 << 30)
      throw backend::Unsupported("a model takes operands of up to 1 GiB");
    const Problem problem = backend::problem_of(call);
    const Accumulator& unit = *declaration_.accumulator;
    for (const char* operand : {"a", "b"}) {
      const Format& format = problem.input(operand).format();
      const bool is_fnuz = format.specials == Specials::nan_at_negative_zero;
      if (format.is_codebook() || is_fnuz != (unit.design.engine == Engine::cdna3) ||
          (format.bits() < 8 && unit.scales == UnitScales::none) ||
          (unit.design.engine == Engine::nvidia_fp4 && &format != &kE2m1))
        throw backend::Unsupported("this unit does not take " + std::string(format.name));
    }
    const backend::TensorView out = call.tensor("out");
    if (!MatmulModel({{problem, 0, declaration_}, {0}, {0}}, *declaration_.accumulator).runs_in_lanes())
      backend::decline_if_large(call, "this model");
    for_each_modelled_output(problem, declaration_, [&](int64_t row, int64_t column, Code code) {
      backend::store_code(out, row, column, code);
    });
    reply.add("implementation", unit.name);
  }

 private:
  Declaration declaration_;
};

}  // namespace
}  // namespace fpconform::model

const fpconform_backend* fpconform_get_backend() {
  return &fpconform::backend::kBackendOf<fpconform::model::Kernels>;
}
