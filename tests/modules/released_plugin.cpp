// Compiled against each release's headers. Like many a real kernel, it has no case for what is new.

#include "fpconform/kernel.h"

namespace {

void negate(const fpconform::backend::Call& call) {
  const auto x = call.tensor("x");
  const auto out = call.tensor("out");
  for (int64_t row = 0; row < out.rows(); ++row) {
    for (int64_t column = 0; column < out.columns(); ++column)
      *out.at(row, column) = *x.at(row, column) ^ std::byte{0x80};
  }
}

}  // namespace

FPCONFORM_PLUGIN({.features = {"strides"}}, negate)
