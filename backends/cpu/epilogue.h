#pragma once

#include <cstdint>
#include <optional>

#include "backends/cpu/codec.h"
#include "backends/support/call.h"

namespace fpconform::cpu {

// What follows a matmul's sums: out = round(scale_out * (alpha * sum + c + bias)).
class Epilogue {
 public:
  explicit Epilogue(const backend::Call& call);

  // Part of one row. Rows count on through the batch. `sums` is used up.
  void finish_row(int64_t row, int64_t first_column, float* sums, int64_t count) const;
  bool gives_integers() const { return encoder_.codec.is_integer; }
  void finish_row(int64_t row, int64_t first_column, const uint32_t* sums, int64_t count) const;

 private:
  backend::TensorView out_;
  Encoder encoder_;
  float alpha_;
  float scale_out_;
  std::optional<backend::TensorView> c_;
  std::optional<backend::TensorView> bias_;
};

}  // namespace fpconform::cpu
