// The kernels in which each output depends on the inputs at its own position.

#include "backends/cpu/codec.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/scales.h"

namespace fpconform::cpu {
namespace {

using backend::Call;
using backend::TensorView;

// Decodes the inputs chunk by chunk, lets step(chunks, row, column, count) leave the result in the first, and
// encodes that.
template <class Step>
void stream(const Call& call, const std::vector<TensorView>& inputs, Step step) {
  const TensorView out = call.tensor("out");
  const Encoder encoder = encoder_of(call);
  const int64_t per_row = blocks_of(out.columns(), kChunkSize);
  parallel_for(out.rows() * per_row, std::min(out.columns(), kChunkSize), [&](int64_t first, int64_t end) {
    std::array<Chunk, 3> chunks{};
    for (int64_t index = first; index < end; ++index) {
      const int64_t row = index / per_row;
      const int64_t column = index % per_row * kChunkSize;
      const int64_t count = std::min(kChunkSize, out.columns() - column);
      for (size_t i = 0; i < inputs.size(); ++i) {
        decode(codec_of(inputs[i].format()), inputs[i].at(row, column), chunks[i].data(), count);
      }
      step(chunks, row, column, count);
      encode(encoder, chunks[0].data(), out.at(row, column), count);
    }
  });
}

}  // namespace

void convert(const Call& call) {
  const TensorView x = call.tensor("x");
  if (x.format() != "f32" || x.rows() != 1)
    return stream(call, {x}, [](std::array<Chunk, 3>&, int64_t, int64_t, int64_t) {});
  // One long row that needs no decoding.
  const TensorView out = call.tensor("out");
  const Encoder encoder = encoder_of(call);
  // A value takes so little time that only a long stretch repays a thread.
  constexpr int64_t kStretch = 1 << 19;
  parallel_for(blocks_of(x.columns(), kStretch), kStretch, [&](int64_t first, int64_t end) {
    const int64_t left = first * kStretch;
    encode(encoder, x.data<float>() + left, out.at(0, left), std::min(end * kStretch, x.columns()) - left);
  });
}

void elementwise(const Call& call, Pointwise function) {
  // Rounding to f32 first is harmless only when both roundings are to nearest.
  if (encoder_of(call).round != Round::nearest_even)
    throw backend::Unsupported("elementwise kernels round to nearest-even");
  std::vector<TensorView> inputs;
  for (const char* name : {"x", "a", "b", "c"}) {
    if (const std::optional<TensorView> input = call.find(name)) inputs.push_back(*input);
  }
  stream(call, inputs, [&](std::array<Chunk, 3>& chunks, int64_t, int64_t, int64_t count) {
    apply(function, chunks, count);
  });
}

void dequantize(const Call& call) {
  const TensorView x = call.tensor("x");
  const Scales scales(call, x, "scale", "block");
  const float tensor_scale = scalar_or_one(call, "tensor_scale");
  stream(call, {x}, [&](std::array<Chunk, 3>& chunks, int64_t row, int64_t column, int64_t count) {
    scales.apply(row, column, chunks[0].data(), count);
    if (tensor_scale != 1) multiply(chunks[0].data(), count, tensor_scale);
  });
}

}  // namespace fpconform::cpu
