// oneDNN's FP8 micro-kernel, on tiles within one scale group. Scales and epilogue are the cpu backend's. Most
// builds install its header and leave the code out, so it is the macro that counts.

#include "backends/onednn/session.h"

#if defined(DNNL_EXPERIMENTAL_UKERNEL) && defined(FPCONFORM_ONEDNN_HAS_BRGEMM)

#include <numeric>
#include <oneapi/dnnl/dnnl_ukernel.hpp>

#include "backends/cpu/epilogue.h"
#include "backends/cpu/scales.h"

namespace fpconform::onednn {
namespace {

namespace ukernel = dnnl::ukernel;
using backend::TensorView;

// One of the leading dimensions that the packing routine allows.
constexpr int64_t kTile = 32;

// Rows count on through the batch.
struct Tile {
  int64_t row_of_a;
  int64_t row_of_b;
  int64_t m;
  int64_t n;
};

std::array<float, kTile * kTile> multiply(const TensorView& a, const TensorView& b, const Tile& tile,
                                          int64_t first, int64_t depth) {
  const DataType type_a = data_type_of(a.format());
  const DataType type_b = data_type_of(b.format());
  ukernel::brgemm kernel(tile.m, tile.n, depth, 1, a.row_stride(), kTile, kTile, type_a, type_b,
                         DataType::f32, true);
  if (kernel) kernel.set_add_C(false);
  if (!kernel || !kernel.finalize() ||
      ukernel::brgemm::get_B_pack_type(type_a, type_b) != ukernel::pack_type::pack32)
    throw backend::Unsupported("oneDNN has no brgemm for these types on this processor");
  kernel.generate();

  // Packing rounds K up to whole tile registers.
  std::vector<std::byte> packed(static_cast<size_t>((depth + 64) * kTile));
  ukernel::transform pack(depth, tile.n, ukernel::pack_type::trans, b.row_stride(), kTile, type_b, type_b);
  pack.generate();
  pack.execute(b.at(tile.row_of_b, first), packed.data());

  std::vector<std::byte> scratch(kernel.get_scratchpad_size());
  std::array<float, kTile * kTile> sums{};
  kernel.set_hw_context();
  kernel.execute(a.at(tile.row_of_a, first), packed.data(), {{0, 0}}, sums.data(), scratch.data());
  ukernel::brgemm::release_hw_context();
  return sums;
}

}  // namespace

std::string brgemm_matmul(const backend::Call& call) {
  backend::decline_if_large(call, "the brgemm route");
  const TensorView a = call.tensor("a");
  const TensorView b = call.tensor("b");
  if (a.format() != "e4m3" && a.format() != "e5m2")
    throw backend::Unsupported("the brgemm route takes FP8 operands");
  const cpu::Scales scales_a(call, a, "scale_a", "block_a");
  const cpu::Scales scales_b(call, b, "scale_b", "block_b");
  const cpu::Epilogue epilogue(call);
  const int64_t group = std::gcd(scales_a.block().columns, scales_b.block().columns);
  const auto run_tile = [&](const Tile& tile) {
    std::array<float, kTile * kTile> totals{};
    for (int64_t k = 0; k < a.columns(); k += group) {
      const std::array sums = multiply(a, b, tile, k, std::min(group, a.columns() - k));
      for (int64_t i = 0; i < tile.m; ++i) {
        for (int64_t j = 0; j < tile.n; ++j)
          totals[(i * kTile) + j] +=
              sums[(i * kTile) + j] * scales_a.at(tile.row_of_a + i, k) * scales_b.at(tile.row_of_b + j, k);
      }
    }
    for (int64_t i = 0; i < tile.m; ++i)
      epilogue.finish_row(tile.row_of_a + i, tile.row_of_b % b.matrix_rows(), &totals[i * kTile], tile.n);
  };
  const int64_t m = a.matrix_rows();
  const int64_t n = b.matrix_rows();
  for (int64_t item = 0; item < a.matrices(); ++item) {
    for (int64_t i = 0; i < m; i += kTile) {
      for (int64_t j = 0; j < n; j += kTile)
        run_tile({(item * m) + i, (item * n) + j, std::min(kTile, m - i), std::min(kTile, n - j)});
    }
  }
  return "brgemm";
}

}  // namespace fpconform::onednn

#else

std::string fpconform::onednn::brgemm_matmul(const backend::Call& /*call*/) {
  throw backend::Unsupported("this build of oneDNN " + library_version() + " has no brgemm micro-kernels");
}

#endif
