// Runs a matmul on the simulated dot4, one instruction after another along K.

#include <fpconform/kernel.h>

#include <cstring>

#include "Vdot4.h"

namespace {

using namespace fpconform::backend;

template <class Word>
Word load(const TensorView& tensor, int64_t row, int64_t column) {
  Word word;
  std::memcpy(&word, tensor.at(row, column), sizeof word);
  return word;
}

void run(const Call& call) {
  const TensorView a = call.tensor("a");
  const TensorView b = call.tensor("b");
  const TensorView out = call.tensor("out");
  const auto c = call.find("c");
  // Flags are asked for only where the reference knows them, which for a matmul takes --bit-exact.
  const auto flags = call.find("flags");
  if (c && c->format() != "f16") throw NoHardware("dot4 adds an f16");
  if (call.attribute("rounding") != "nearest-even" || call.attribute("overflow") != "nonfinite")
    throw NoHardware("dot4 rounds to nearest-even, and does not saturate");

  VerilatedContext context;
  Vdot4 dot4(&context);
  for (int64_t i = 0; i < out.rows(); ++i) {
    for (int64_t j = 0; j < out.columns(); ++j) {
      uint16_t sum = c ? load<uint16_t>(*c, i, j) : 0;
      uint8_t raised = 0;
      for (int64_t k = 0; k < a.columns(); k += 4) {
        dot4.a = load<uint32_t>(a, i, k);
        dot4.b = load<uint32_t>(b, j, k);
        dot4.c = sum;
        dot4.eval();
        sum = dot4.result;
        raised |= dot4.flags;
      }
      std::memcpy(out.at(i, j), &sum, sizeof sum);
      if (flags) *flags->at(i, j) = std::byte{raised};
    }
  }
}

}  // namespace

FPCONFORM_PLUGIN({.cases = {"matmul/e5m2-e5m2-f16/unscaled"},
                  .k = 4,
                  .features = {"c"},
                  .facts = {{"target", "dot4"}, {"evidence", "emulated"}, {"understands", "flags"}}},
                 run)
