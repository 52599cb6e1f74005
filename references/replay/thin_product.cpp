#include "references/replay/thin_product.h"

#include <bit>
#include <stdexcept>

#include "framework/parallel.h"
#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

struct StoredF32 {
  float number;
  double value() const { return number; }
};

struct StoredBf16 {
  uint16_t code;
  double value() const { return std::bit_cast<float>(uint32_t{code} << 16); }
};

struct StoredF16 {
  uint16_t code;
  // In the fields of f32, the code has a value that is too small by the difference of the biases.
  double value() const {
    const uint32_t magnitude = (code & 0x7FFFU) << 13;
    const uint32_t if_nonfinite = magnitude >= (0x7C00U << 13) ? 0x7F800000U : 0;
    return double{std::bit_cast<float>(((code & 0x8000U) << 16) | magnitude | if_nonfinite)} * 0x1p112;
  }
};

// Each of the matrix's columns is dense, and gives one inner product with each row.
template <class Stored>
void multiply_by_columns(std::span<const double> rows, const StridedMatrix& matrix,
                         std::span<double> products) {
  constexpr int64_t kColumnsOfTask = 256;
  const int64_t terms = matrix.rows;
  in_parallel(ceil_div(matrix.columns, kColumnsOfTask), [&](int64_t task) {
    for (int64_t j = task * kColumnsOfTask; j < std::min(matrix.columns, (task + 1) * kColumnsOfTask); ++j) {
      const Stored* const column = static_cast<const Stored*>(matrix.data) + (j * matrix.column_stride);
      for (int64_t i = 0; i < std::ssize(rows) / terms; ++i) {
        products[(i * matrix.columns) + j] = vectorized([terms, column, row = &rows[i * terms]] {
          return sum_in_lanes(terms, [=](int64_t k) { return row[k] * column[k].value(); });
        });
      }
    }
  });
}

// Adds kTerms of the matrix's rows, each times its factor, to the sums.
template <int64_t kTerms, class Stored>
void add_scaled_rows(const double* factors, const Stored* first, int64_t stride, std::span<double> sums) {
  vectorized([=, to = sums.data(), count = std::ssize(sums)] {
    FPCONFORM_INDEPENDENT_TURNS
    for (int64_t j = 0; j < count; ++j) {
      double sum = to[j];
      for (int64_t k = 0; k < kTerms; ++k) sum += factors[k] * first[(k * stride) + j].value();
      to[j] = sum;
    }
  });
}

template <class Stored>
void multiply_by_rows(std::span<const double> rows, const StridedMatrix& matrix, std::span<double> products) {
  constexpr int64_t kColumnsOfTask = 2048;
  constexpr int64_t kTermsAtOnce = 4;
  const int64_t terms = matrix.rows;
  std::ranges::fill(products, 0);
  in_parallel(ceil_div(matrix.columns, kColumnsOfTask), [&](int64_t task) {
    const int64_t left = task * kColumnsOfTask;
    const int64_t width = std::min(kColumnsOfTask, matrix.columns - left);
    for (int64_t k = 0; k < terms;) {
      const bool takes_several = k + kTermsAtOnce <= terms;
      const auto add = takes_several ? add_scaled_rows<kTermsAtOnce, Stored> : add_scaled_rows<1, Stored>;
      const Stored* const first = static_cast<const Stored*>(matrix.data) + (k * matrix.row_stride) + left;
      for (int64_t i = 0; i < std::ssize(rows) / terms; ++i)
        add(&rows[(i * terms) + k], first, matrix.row_stride,
            products.subspan((i * matrix.columns) + left, width));
      k += takes_several ? kTermsAtOnce : 1;
    }
  });
}

template <class Stored>
void multiply_stored(std::span<const double> rows, const StridedMatrix& matrix, std::span<double> products) {
  (matrix.row_stride == 1 ? multiply_by_columns<Stored> : multiply_by_rows<Stored>)(rows, matrix, products);
}

}  // namespace

void multiply_thin(std::span<const double> rows, const StridedMatrix& matrix, const Format& format,
                   std::span<double> products) {
  if (matrix.rows == 0 || std::ssize(rows) * matrix.columns != std::ssize(products) * matrix.rows ||
      (matrix.row_stride != 1 && matrix.column_stride != 1))
    throw std::invalid_argument("the operands of a thin product do not fit each other");
  if (&format == &kBf16) return multiply_stored<StoredBf16>(rows, matrix, products);
  if (&format == &kF16) return multiply_stored<StoredF16>(rows, matrix, products);
  if (&format == &kF32) return multiply_stored<StoredF32>(rows, matrix, products);
  throw std::invalid_argument("a thin product takes bf16, f16 or f32");
}

}  // namespace fpconform
