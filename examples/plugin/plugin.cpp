#include <fpconform/kernel.h>

#include "../my_kernel.h"

namespace {

void run(const fpconform::backend::Call& call) {
  const auto bytes = [&](const char* name) { return call.tensor(name).data<const uint8_t>(); };
  const auto out = call.tensor("out");
  mx_matmul(bytes("a"), bytes("b"), bytes("scale_a"), bytes("scale_b"), out.data<float>(), out.rows(),
            out.columns(), call.tensor("a").columns());
}

}  // namespace

FPCONFORM_PLUGIN({.cases = {"matmul/e4m3-e4m3-f32/mx32"},
                  .k = 32,
                  .facts = {{"target", "cpu"}, {"evidence", "hardware"}}},
                 run)
