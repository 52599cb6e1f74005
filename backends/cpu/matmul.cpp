// A blocked matmul with f32 sums. Operands are widened and scaled while they are packed.

#include "backends/cpu/codec.h"
#include "backends/cpu/epilogue.h"
#include "backends/cpu/gemm.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/scales.h"

namespace fpconform::cpu {
namespace {

// This many rows of A share one pass over B.
constexpr int64_t kBlockRows = 12 * kTileRows;

class Operand {
 public:
  Operand(const backend::Call& call, const std::string& name)
      : data_(call.tensor(name)),
        codec_(codec_of(data_.format())),
        scales_(call, data_, "scale_" + name, "block_" + name) {}

  int64_t rows() const { return data_.matrix_rows(); }
  int64_t depth() const { return data_.columns(); }

  void load(int64_t item, int64_t row, float* values) const {
    decode(codec_, data_.at((item * rows()) + row), values, depth());
    scales_.apply((item * rows()) + row, 0, values, depth());
  }

 private:
  backend::TensorView data_;
  const Codec& codec_;
  Scales scales_;
};

void pack_panels(const Operand& b, int64_t item, std::vector<float>& panels) {
  const int64_t width = tile_columns();
  const int64_t depth = b.depth();
  parallel_for(blocks_of(b.rows(), width), width * depth, [&](int64_t first, int64_t end) {
    std::vector<float> values(static_cast<size_t>(depth));
    for (int64_t j = first * width; j < std::min(end * width, b.rows()); ++j) {
      b.load(item, j, values.data());
      float* const lane = &panels[(j / width * width * depth) + (j % width)];
      for (int64_t k = 0; k < depth; ++k) lane[k * width] = values[k];
    }
  });
}

}  // namespace

void matmul(const backend::Call& call) {
  const Operand a(call, "a");
  const Operand b(call, "b");
  const Epilogue epilogue(call);
  const int64_t depth = a.depth();
  const int64_t columns = blocks_of(b.rows(), tile_columns()) * tile_columns();
  std::vector<float> panels(static_cast<size_t>(columns * depth));

  for (int64_t item = 0; item < call.tensor("out").matrices(); ++item) {
    pack_panels(b, item, panels);
    // A product costs about a sixteenth of a converted element.
    parallel_for(blocks_of(a.rows(), kTileRows), kTileRows * depth * columns / 16,
                 [&](int64_t first, int64_t end) {
                   const int64_t most_rows = std::min(kBlockRows, (end - first) * kTileRows);
                   std::vector<float> block(static_cast<size_t>(most_rows * depth));
                   std::vector<float> sums;
                   for (int64_t top = first * kTileRows; top < end * kTileRows; top += kBlockRows) {
                     const int64_t padded_rows = std::min(kBlockRows, (end * kTileRows) - top);
                     const int64_t rows = std::min(padded_rows, a.rows() - top);
                     for (int64_t row = 0; row < rows; ++row) a.load(item, top + row, &block[row * depth]);
                     sums.assign(static_cast<size_t>(padded_rows * columns), 0);
                     multiply_block({block.data(), panels.data(), sums.data(), padded_rows, columns, depth});
                     for (int64_t row = 0; row < rows; ++row)
                       epilogue.finish_row((item * a.rows()) + top + row, &sums[row * columns]);
                   }
                 });
  }
}

}  // namespace fpconform::cpu
