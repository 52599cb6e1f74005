// Attention in f32, with an online softmax over tiles of keys. Both products run on the matmul's register
// tiles.

#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "backends/cpu/codec.h"
#include "backends/cpu/gemm.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/scales.h"

namespace fpconform::cpu {
namespace {

using backend::TensorView;

constexpr int64_t kTileKeys = 128;
constexpr int64_t kBlockQueries = 32 * kTileRows;
constexpr float kHidden = -std::numeric_limits<float>::infinity();
static_assert(kTileRows * kTileKeys <= kChunkSize);

// Some queries of one head.
class QueryBlock {
 public:
  QueryBlock(const backend::Call& call, int64_t head, int64_t top)
      : call_(call),
        q_(call.tensor("q")),
        k_(call.tensor("k")),
        v_(call.tensor("v")),
        out_(call.tensor("out")),
        mask_(call.find("mask")),
        head_(head),
        top_(top),
        rows_(std::min(kBlockQueries, q_.matrix_rows() - top)),
        depth_(q_.columns()),
        columns_(blocks_of(v_.columns(), width_) * width_),
        logit_scale_(scalar_or_one(call, "alpha") * scale("scale_q") * scale("scale_k")),
        queries_(static_cast<size_t>(kBlockQueries * depth_)),
        keys_(static_cast<size_t>(kTileKeys * depth_)),
        values_(static_cast<size_t>(kTileKeys * columns_)),
        sums_(static_cast<size_t>(kBlockQueries * columns_)),
        line_(static_cast<size_t>(std::max({depth_, columns_, kTileKeys}))) {
    const std::string causal = call.attribute("causal");
    if (causal != "none") ahead_ = causal == "top-left" ? 0 : k_.matrix_rows() - q_.matrix_rows();
    largest_.fill(kHidden);
  }

  void run() {
    for (int64_t row = 0; row < rows_; ++row) load(q_, top_ + row, 0, &queries_[row * depth_], depth_);
    for (int64_t first = 0; first < visible_to(rows_ - 1); first += kTileKeys) {
      pack(first);
      for (int64_t row = 0; row < rows_; row += kTileRows) add_tile(row, first);
    }
    const Encoder encoder = encoder_of(call_);
    const float value_scale = scale("scale_v");
    for (int64_t row = 0; row < rows_; ++row) {
      float* const sums = &sums_[row * columns_];
      multiply(sums, columns_, totals_[row] == 0 ? 0 : value_scale / totals_[row]);
      encode(encoder, sums, out_.at(row_of(out_, top_ + row)), out_.columns());
    }
  }

 private:
  int64_t row_of(const TensorView& tensor, int64_t row) const {
    return (head_ / (out_.matrices() / tensor.matrices()) * tensor.matrix_rows()) + row;
  }
  float scale(std::string_view name) const {
    const std::optional<TensorView> tensor = call_.find(name);
    return tensor ? load_value(*tensor, row_of(*tensor, 0)) : 1;
  }
  void load(const TensorView& tensor, int64_t row, int64_t column, float* to, int64_t count) const {
    decode(codec_of(tensor.format()), tensor.at(row_of(tensor, row), column), to, count);
  }
  int64_t visible_to(int64_t row) const {
    return ahead_ ? std::min(k_.matrix_rows(), top_ + row + *ahead_ + 1) : k_.matrix_rows();
  }

  void pack(int64_t first) {
    const int64_t count = std::min(kTileKeys, k_.matrix_rows() - first);
    if (count < kTileKeys) std::ranges::fill(values_, 0);
    for (int64_t key = 0; key < count; ++key) {
      load(k_, first + key, 0, line_.data(), depth_);
      float* const lane = &keys_[(key / width_ * width_ * depth_) + (key % width_)];
      for (int64_t d = 0; d < depth_; ++d) lane[d * width_] = line_[d];
      load(v_, first + key, 0, line_.data(), v_.columns());
      for (int64_t column = 0; column < columns_; column += width_)
        std::copy_n(&line_[column], width_, &values_[(column * kTileKeys) + (key * width_)]);
    }
  }

  // Turns raw sums into logits less the running maximum, and rescales what has been summed if that rose.
  void shift_row(int64_t row, int64_t first, float* logits) {
    const int64_t count = row < rows_ ? std::clamp<int64_t>(visible_to(row) - first, 0, kTileKeys) : 0;
    multiply(logits, count, logit_scale_);
    if (mask_ && count != 0) {
      load(*mask_, top_ + row, first, line_.data(), count);
      for (int64_t key = 0; key < count; ++key) logits[key] += line_[key];
    }
    std::fill(logits + count, logits + kTileKeys, kHidden);
    float largest = largest_[row];
    for (int64_t key = 0; key < count; ++key) largest = std::max(largest, logits[key]);
    if (largest == kHidden) return;
    for (int64_t key = 0; key < count; ++key) logits[key] -= largest;
    if (largest == largest_[row]) return;
    const float factor = std::exp(std::exchange(largest_[row], largest) - largest);
    totals_[row] *= factor;
    multiply(&sums_[row * columns_], columns_, factor);
  }

  void add_tile(int64_t top, int64_t first) {
    float* const weights = chunks_[0].data();
    std::fill_n(weights, kTileRows * kTileKeys, 0);
    multiply_strip({&queries_[top * depth_], keys_.data(), weights, kTileKeys, depth_});
    for (int64_t row = 0; row < kTileRows; ++row) shift_row(top + row, first, weights + (row * kTileKeys));
    apply(Pointwise::exp, chunks_, kTileRows * kTileKeys);
    for (int64_t row = 0; row < kTileRows; ++row)
      totals_[top + row] += std::reduce(weights + (row * kTileKeys), weights + ((row + 1) * kTileKeys));
    multiply_strip({weights, values_.data(), &sums_[top * columns_], columns_, kTileKeys});
  }

  const backend::Call& call_;
  TensorView q_;
  TensorView k_;
  TensorView v_;
  TensorView out_;
  std::optional<TensorView> mask_;
  int64_t head_;
  int64_t top_;
  int64_t rows_;
  int64_t depth_;
  int64_t width_ = tile_columns();
  int64_t columns_;
  float logit_scale_;
  std::optional<int64_t> ahead_;  // how far past its own number a query sees, if it is causal
  std::vector<float> queries_;
  std::vector<float> keys_;
  std::vector<float> values_;
  std::vector<float> sums_;
  std::vector<float> line_;
  std::array<float, kBlockQueries> largest_{};
  std::array<float, kBlockQueries> totals_{};
  std::array<Chunk, 3> chunks_{};
};

}  // namespace

void attention(const backend::Call& call) {
  const TensorView out = call.tensor("out");
  const int64_t blocks = blocks_of(out.matrix_rows(), kBlockQueries);
  const int64_t cost =
      std::min(out.matrix_rows(), kBlockQueries) * call.tensor("k").matrix_rows() * out.columns() / 8;
  parallel_for(out.matrices() * blocks, cost, [&](int64_t first, int64_t end) {
    for (int64_t block = first; block < end; ++block)
      QueryBlock(call, block / blocks, block % blocks * kBlockQueries).run();
  });
}

}  // namespace fpconform::cpu
