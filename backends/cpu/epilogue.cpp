#include "backends/cpu/epilogue.h"

#include <algorithm>

#include "backends/cpu/arithmetic.h"
#include "backends/cpu/scales.h"

namespace fpconform::cpu {
namespace {

void add_row(const backend::TensorView& addend, int64_t row, float* sums) {
  const Codec& codec = codec_of(addend.format());
  Chunk values;
  for (int64_t column = 0; column < addend.columns(); column += kChunkSize) {
    const int64_t count = std::min(kChunkSize, addend.columns() - column);
    decode(codec, addend.at(row, column), values.data(), count);
    for (int64_t i = 0; i < count; ++i) sums[column + i] += values[i];
  }
}

}  // namespace

Epilogue::Epilogue(const backend::Call& call)
    : out_(call.tensor("out")),
      encoder_(encoder_of(call)),
      alpha_(scalar_or_one(call, "alpha")),
      scale_out_(scalar_or_one(call, "scale_out")),
      c_(call.find("c")),
      bias_(call.find("bias")) {}

void Epilogue::finish_row(int64_t row, float* sums) const {
  if (alpha_ != 1) multiply(sums, out_.columns(), alpha_);
  if (c_) add_row(*c_, row, sums);
  if (bias_) add_row(*bias_, 0, sums);
  if (scale_out_ != 1) multiply(sums, out_.columns(), scale_out_);
  encode(encoder_, sums, out_.at(row), out_.columns());
}

}  // namespace fpconform::cpu
