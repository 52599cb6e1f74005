// A blocked matmul with f32 sums. Operands are widened and scaled while they are packed. For a result in i32,
// the sums move there after each block of K, which is short enough for f32 to hold them exactly.

#include <utility>

#include "backends/cpu/codebooks.h"
#include "backends/cpu/codec.h"
#include "backends/cpu/epilogue.h"
#include "backends/cpu/gemm.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/scales.h"

namespace fpconform::cpu {
namespace {

// A strip of A stays in the first-level cache, and a packed block of B in the second while the strips pass
// it.
constexpr int64_t kBlockRows = 171 * kTileRows;
constexpr int64_t kBlockColumns = 512;
constexpr int64_t kBlockDepth = 256;
static_assert(kBlockDepth * 255 * 255 < 1 << 24);

class Operand {
 public:
  Operand(const backend::Call& call, const std::string& name)
      : data_(call.tensor(name)),
        codebook_(codebook_of(data_.format())),
        codec_(codebook_ == nullptr ? &codec_of(data_.format()) : nullptr),
        scales_(call, data_, "scale_" + name, "block_" + name) {}

  int64_t rows() const { return data_.matrix_rows(); }
  int64_t depth() const { return data_.columns(); }

  void load(int64_t item, int64_t row, int64_t first, float* values, int64_t count) const {
    const std::byte* const codes = data_.at((item * rows()) + row, first);
    if (codec_ != nullptr) {
      decode(*codec_, codes, values, count);
    } else {
      std::transform(codes, codes + count, values,
                     [&](std::byte code) { return (*codebook_)[static_cast<size_t>(code) % 16]; });
    }
    scales_.apply((item * rows()) + row, first, values, count);
  }

 private:
  backend::TensorView data_;
  const Codebook* codebook_;
  const Codec* codec_;  // null with a codebook
  Scales scales_;
};

// The outputs of one block, for one thread.
class BlockProduct {
 public:
  BlockProduct(const Operand& a, const Operand& b, const Epilogue& epilogue)
      : a_(a), b_(b), epilogue_(epilogue) {}

  void run(int64_t item, int64_t top, int64_t left) {
    const int64_t rows = std::min(kBlockRows, a_.rows() - top);
    const int64_t columns = std::min(kBlockColumns, b_.rows() - left);
    const int64_t padded = blocks_of(columns, width_) * width_;
    sums_.assign(static_cast<size_t>(blocks_of(rows, kTileRows) * kTileRows * padded), 0);
    whole_sums_.assign(epilogue_.gives_integers() ? sums_.size() : 0, 0);
    for (int64_t k = 0; k < a_.depth(); k += kBlockDepth) {
      const int64_t depth = std::min(kBlockDepth, a_.depth() - k);
      panels_.resize(static_cast<size_t>(padded * depth));
      for (int64_t j = 0; j < columns; ++j) {
        b_.load(item, left + j, k, strip_.data(), depth);
        float* const lane = &panels_[(j / width_ * width_ * depth) + (j % width_)];
        for (int64_t at = 0; at < depth; ++at) lane[at * width_] = strip_[at];
      }
      for (int64_t i = 0; i < rows; i += kTileRows) {
        for (int64_t row = 0; row < std::min(kTileRows, rows - i); ++row)
          a_.load(item, top + i + row, k, &strip_[row * depth], depth);
        multiply_strip({strip_.data(), panels_.data(), &sums_[i * padded], padded, depth});
      }
      for (size_t at = 0; at < whole_sums_.size(); ++at)
        whole_sums_[at] += static_cast<uint32_t>(static_cast<int32_t>(std::exchange(sums_[at], 0)));
    }
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t row = (item * a_.rows()) + top + i;
      if (whole_sums_.empty()) {
        epilogue_.finish_row(row, left, &sums_[i * padded], columns);
      } else {
        epilogue_.finish_row(row, left, &whole_sums_[i * padded], columns);
      }
    }
  }

 private:
  const Operand& a_;
  const Operand& b_;
  const Epilogue& epilogue_;
  int64_t width_ = tile_columns();
  std::array<float, kTileRows * kBlockDepth> strip_{};
  std::vector<float> panels_;
  std::vector<float> sums_;
  std::vector<uint32_t> whole_sums_;  // they wrap
};

}  // namespace

void matmul(const backend::Call& call) {
  const Operand a(call, "a");
  const Operand b(call, "b");
  const Epilogue epilogue(call);
  const int64_t down = blocks_of(a.rows(), kBlockRows);
  const int64_t across = blocks_of(b.rows(), kBlockColumns);
  // A product costs about a sixteenth of a converted element.
  const int64_t cost = std::min(a.rows(), kBlockRows) * std::min(b.rows(), kBlockColumns) * a.depth() / 16;
  // The last blocks down are often short, so each thread gets whole columns of blocks.
  parallel_for(call.tensor("out").matrices() * across * down, cost, [&](int64_t first, int64_t end) {
    BlockProduct product(a, b, epilogue);
    for (int64_t block = first; block < end; ++block)
      product.run(block / down / across, block % down * kBlockRows, block / down % across * kBlockColumns);
  });
}

}  // namespace fpconform::cpu
