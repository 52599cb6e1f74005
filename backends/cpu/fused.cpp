// RMSNorm and SiLU-and-mul, all in f32, in front of the quantizer.

#include <cmath>

#include "backends/cpu/codec.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/scales.h"
#include "backends/support/sub_call.h"

namespace fpconform::cpu {
namespace {

// compute(row, values, chunks) fills each row of what gets quantized.
template <class Compute>
void quantize_rows(const backend::Call& call, Compute compute) {
  const backend::TensorView out = call.tensor("out");
  backend::SubCall plain(call, "quantize");
  auto* const values =
      plain.replace("x", "f32", out.matrices(), out.matrix_rows(), out.columns()).data<float>();
  parallel_for(out.rows(), out.columns(), [&](int64_t first, int64_t end) {
    std::array<Chunk, 3> chunks{};
    for (int64_t row = first; row < end; ++row) compute(row, values + (row * out.columns()), chunks);
  });
  quantize(plain.call());
}

}  // namespace

void rmsnorm_quantize(const backend::Call& call) {
  const backend::TensorView x = call.tensor("x");
  const std::optional<backend::TensorView> residual = call.find("residual");
  const std::optional<backend::TensorView> sum = call.find("residual_out");
  const std::vector<float> weight = decoded(call, "weight");
  const float epsilon = load_value(call.tensor("epsilon"));
  const int64_t width = x.columns();
  quantize_rows(call, [&](int64_t row, float* values, std::array<Chunk, 3>& chunks) {
    decode(codec_of(x.format()), x.at(row), values, width);
    for (int64_t first = 0; residual && first < width; first += kChunkSize) {
      const int64_t count = std::min(kChunkSize, width - first);
      decode(codec_of(residual->format()), residual->at(row, first), chunks[0].data(), count);
      for (int64_t k = 0; k < count; ++k) values[first + k] += chunks[0][k];
    }
    if (sum) encode({codec_of(sum->format())}, values, sum->at(row), width);
    const float norm = 1 / std::sqrt((sum_of_squares(values, width) / static_cast<float>(width)) + epsilon);
    for (int64_t k = 0; k < width; ++k) values[k] = values[k] * norm * weight[k];
  });
}

void silu_mul_quantize(const backend::Call& call) {
  const backend::TensorView x = call.tensor("x");
  const Codec& codec = codec_of(x.format());
  const int64_t width = x.columns() / 2;
  quantize_rows(call, [&](int64_t row, float* values, std::array<Chunk, 3>& chunks) {
    for (int64_t first = 0; first < width; first += kChunkSize) {
      const int64_t count = std::min(kChunkSize, width - first);
      decode(codec, x.at(row, first), chunks[0].data(), count);
      decode(codec, x.at(row, width + first), chunks[1].data(), count);
      apply(Pointwise::silu, chunks, count);
      apply(Pointwise::mul, chunks, count);
      std::copy_n(chunks[0].begin(), count, values + first);
    }
  });
}

}  // namespace fpconform::cpu
