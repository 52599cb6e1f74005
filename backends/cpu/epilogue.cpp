#include "backends/cpu/epilogue.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/arithmetic.h"
#include "backends/cpu/scales.h"

namespace fpconform::cpu {
namespace {

void add_row(const backend::TensorView& addend, int64_t row, int64_t first_column, float* sums,
             int64_t count) {
  const Codec& codec = codec_of(addend.format());
  Chunk values;
  for (int64_t done = 0; done < count; done += kChunkSize) {
    const int64_t run = std::min(kChunkSize, count - done);
    decode(codec, addend.at(row, first_column + done), values.data(), run);
    for (int64_t i = 0; i < run; ++i) sums[done + i] += values[i];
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

void Epilogue::finish_row(int64_t row, int64_t first_column, float* sums, int64_t count) const {
  if (alpha_ != 1) multiply(sums, count, alpha_);
  if (c_) add_row(*c_, row, first_column, sums, count);
  if (bias_) add_row(*bias_, 0, first_column, sums, count);
  if (scale_out_ != 1) multiply(sums, count, scale_out_);
  encode(encoder_, sums, out_.at(row, first_column), count);
}

void Epilogue::finish_row(int64_t row, int64_t first_column, const uint32_t* sums, int64_t count) const {
  if (c_ || bias_) throw backend::Unsupported("no kernel adds to a sum in i32");
  std::memcpy(out_.at(row, first_column), sums, static_cast<size_t>(count) * sizeof *sums);
}

}  // namespace fpconform::cpu
