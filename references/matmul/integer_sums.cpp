#include "references/matmul/integer_sums.h"

#include "references/check/builders.h"
#include "references/check/proof.h"
#include "references/numerics/gemm.h"
#include "references/numerics/panels.h"
#include "references/numerics/rounding.h"
#include "references/numerics/runs.h"
#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

// Some neighbouring rows of both operands.
struct IntegerTile {
  int64_t top;  // these count on through the batch
  int64_t left;
  int64_t rows;
  int64_t columns;
};

class IntegerSums {
 public:
  explicit IntegerSums(const Problem& problem)
      : a_(problem, "a"),
        b_(problem, "b"),
        out_(*problem.find_output("out")),
        depth_(problem.input("a").spec().columns()),
        bias_(problem.find_input("bias")),
        c_(problem.find_input("c")) {}

  // Returns the sums of a region of neighbouring rows, row by row. Float64 holds every partial sum.
  std::vector<double> sums_in(int64_t matrix, const Region& region) const {
    const int64_t left = region.columns.front();
    const IntegerTile tile{(matrix * out_.rows()) + region.rows.front(), (matrix * out_.columns()) + left,
                           region.height(), region.width()};
    const bool is_short = std::max(a_.reach(), b_.reach()) <= 256 && tile.rows > 3;
    std::vector<double> sums = is_short ? in_short_integers(tile) : in_float64(tile);
    for (int64_t i = 0; i < tile.rows; ++i) {
      for (int64_t j = 0, index = ((tile.top + i) * out_.columns()) + left; j < tile.columns; ++j, ++index) {
        sums[(i * tile.columns) + j] +=
            (bias_ == nullptr ? 0 : bias_->value(left + j)) + (c_ == nullptr ? 0 : c_->value(index));
      }
    }
    return sums;
  }

 private:
  // F32 holds the sum of so many products of two bytes.
  static constexpr int64_t kChunk = 256;

  std::vector<double> in_float64(const IntegerTile& tile) const {
    std::vector<double> sums(static_cast<size_t>(tile.rows * tile.columns));
    const int64_t stride = std::min(kChunk, depth_);
    std::vector<double> a(static_cast<size_t>(tile.rows * stride));
    std::vector<double> b(static_cast<size_t>(tile.columns * stride));
    for (int64_t first = 0; first < depth_; first += kChunk) {
      const int64_t count = std::min(kChunk, depth_ - first);
      for (int64_t i = 0; i < tile.rows; ++i) a_.decode(tile.top + i, first, count, &a[i * stride]);
      for (int64_t j = 0; j < tile.columns; ++j) b_.decode(tile.left + j, first, count, &b[j * stride]);
      add_product({b.data(), tile.columns, stride}, {a.data(), tile.rows, stride}, count, sums.data());
    }
    std::vector<double> by_row(sums.size());
    for (int64_t at = 0; at < std::ssize(sums); ++at)
      by_row[(at % tile.rows * tile.columns) + (at / tile.rows)] = sums[at];
    return by_row;
  }

  std::vector<double> in_short_integers(const IntegerTile& tile) const {
    const int64_t rows = round_up(tile.rows, panels::kRows);
    const int64_t columns = round_up(tile.columns, panels::kColumns);
    panels::Words a(panels::Role::a, rows, kChunk / 2);
    panels::Words b(panels::Role::b, columns, kChunk / 2);
    const std::vector<float> ones(static_cast<size_t>(std::max(rows, columns)), 1);
    panels::AlignedVector<float> part(static_cast<size_t>(rows * columns));
    std::vector<double> sums(static_cast<size_t>(tile.rows * tile.columns));
    for (int64_t first = 0; first < depth_; first += kChunk) {
      const int64_t count = std::min(kChunk, depth_ - first);
      const auto pack = [&](panels::Words& words, const CenteredOperand& operand, int64_t top, int64_t used,
                            int64_t all) {
        std::array<float, kChunk> values{};
        std::array<int16_t, kChunk> shorts{};
        for (int64_t i = 0; i < all; ++i) {
          if (i < used) operand.decode(top + i, first, count, values.data());
          vectorized([&] {
            std::ranges::transform(values, shorts.begin(),
                                   [](float value) { return static_cast<int16_t>(value); });
          });
          words.put(i, shorts.data(), ceil_div(count, 2));
        }
      };
      pack(a, a_, tile.top, tile.rows, rows);
      pack(b, b_, tile.left, tile.columns, columns);
      panels::add_product(
          {a.data(), b.data(), ones.data(), ones.data(), part.data(), rows, columns, 1, ceil_div(count, 2)},
          panels::Word::i16_pair);
      vectorized([tile, columns, from = part.data(), to = sums.data()] {
        for (int64_t i = 0; i < tile.rows; ++i) {
          for (int64_t j = 0; j < tile.columns; ++j)
            to[(i * tile.columns) + j] += std::exchange(from[(i * columns) + j], 0);
        }
      });
    }
    return sums;
  }

  CenteredOperand a_;
  CenteredOperand b_;
  const TensorSpec& out_;
  int64_t depth_;
  const Tensor* bias_;
  const Tensor* c_;
};

// Some kernels wrap a sum that i32 cannot hold, and some saturate it. One that saturates in f32 stops at the
// largest f32 that fits.
Acceptance accept_integer_sum(int64_t sum) {
  constexpr int64_t kLargestInF32 = INT32_MAX - 127;
  const auto wrapped = static_cast<int32_t>(sum);
  if (sum == wrapped) return Acceptance::only(sum);
  return (sum < 0 ? Acceptance::only(INT32_MIN) : Acceptance{kLargestInF32, INT32_MAX}).with_rank(wrapped);
}

class IntegerExpectations final : public Expectations {
 public:
  IntegerExpectations(std::vector<double> sums, int64_t width) : sums_(std::move(sums)), width_(width) {}

  Expectation expect(int64_t i, int64_t j) override {
    const double sum = sums_[(i * width_) + j];
    return {accept_integer_sum(std::llround(sum)), sum};
  }

 private:
  std::vector<double> sums_;
  int64_t width_;
};

}  // namespace

CenteredOperand::CenteredOperand(const Problem& problem, const std::string& name)
    : data_(problem.input(name)),
      zeros_(problem.find_input("zero_" + name)),
      block_(zeros_ == nullptr ? Block{} : problem.block("block_" + name)),
      reach_(std::max(max_value(data_.format()), -min_value(data_.format()))) {
  for (int64_t i = 0; zeros_ != nullptr && i < zeros_->size(); ++i) {
    const double zero = zeros_->value(i);
    reach_ = zero == std::round(zero)
                 ? std::max({reach_, max_value(data_.format()) - zero, zero - min_value(data_.format())})
                 : kInfinity;
  }
}

template <class Number>
void CenteredOperand::decode(int64_t row, int64_t first, int64_t count, Number* values) const {
  const int64_t start = (row * data_.spec().columns()) + first;
  const int64_t first_group = zeros_ == nullptr ? 0 : block_.scale_index(data_.spec(), row, 0);
  if (reach_ > 0x1p23) {
    for (int64_t k = 0; k < count; ++k)
      values[k] = static_cast<Number>(
          data_.value(start + k) -
          (zeros_ == nullptr ? 0 : zeros_->value(first_group + ((first + k) / block_.columns))));
    return;
  }
  Run<float> elements;
  Run<float> zeros{};
  for (int64_t done = 0; done < count; done += kRun) {
    const int64_t length = std::min(kRun, count - done);
    decode_run(data_, start + done, length, elements.data());
    if (zeros_ != nullptr)
      decode_groups(*zeros_, first_group, block_.columns, first + done, length, zeros.data());
    vectorized([&, length, to = values + done] {
      for (int64_t k = 0; k < length; ++k) to[k] = elements[k] - zeros[k];
    });
  }
}

template void CenteredOperand::decode(int64_t, int64_t, int64_t, float*) const;

OutputReference integer_sums(const Problem& problem) {
  constexpr int64_t kSide = 384;
  OutputReference out(*problem.find_output("out"), problem.out_encoding());
  cut_into_tiles(out, kSide, kSide);
  out.expect = [sums = IntegerSums(problem)](int64_t matrix, const Region& region, const Needs&) {
    return std::make_unique<IntegerExpectations>(sums.sums_in(matrix, region), region.width());
  };
  return out;
}

void compute_integer_sums(const Problem& problem, Tensor& out) {
  for_each_expectation(integer_sums(problem), [&](int64_t index, const Expectation& expected) {
    out.set_code(index, nearest_code(expected.exact, kI32));
  });
}

}  // namespace fpconform
