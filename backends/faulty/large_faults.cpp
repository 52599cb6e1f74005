// Faults that only large problems show. They change the cpu backend's matmul, which is fast enough for those.

#include "backends/cpu/kernels.h"
#include "backends/faulty/catalogue.h"

namespace fpconform::faulty {
namespace {

using backend::Call;
using backend::TensorView;

constexpr int64_t kTile = 16;
constexpr int64_t kFarRow = 1024;
constexpr int64_t kSignedOffsets = int64_t{1} << 31;

// Puts a stretch of memory back as it was.
class Kept {
 public:
  Kept(std::byte* begin, std::byte* end) : begin_(begin), bytes_(begin, end) {}
  void restore() const { std::ranges::copy(bytes_, begin_); }

 private:
  std::byte* begin_;
  std::vector<std::byte> bytes_;
};

std::byte* end_of(const TensorView& tensor) { return tensor.at(tensor.rows() - 1, tensor.columns()); }

// The start of the elements that a 31-bit offset does not reach.
std::byte* past_reach(const TensorView& tensor) {
  return tensor.at(0) + (std::min(kSignedOffsets, tensor.rows() * tensor.columns()) * tensor.element_bytes());
}

void repeat_one_tile(const Call& call) {
  cpu::matmul(call);
  const TensorView out = call.tensor("out");
  if (out.rows() < kFarRow + kTile || out.columns() < 4096) return;
  for (int64_t row = kFarRow; row < kFarRow + kTile; ++row)
    std::copy_n(out.at(row, 2048), kTile * out.element_bytes(), out.at(row, 2048 + kTile));
}

void swap_late_items(const Call& call) {
  cpu::matmul(call);
  const TensorView out = call.tensor("out");
  if (out.matrices() < 34) return;
  std::byte* const second = out.at(33 * out.matrix_rows());
  std::swap_ranges(out.at(32 * out.matrix_rows()), second, second);
}

void drop_one_k_block(const Call& call) {
  const TensorView a = call.tensor("a");
  if (a.rows() <= kFarRow + kTile || a.columns() < 8192 + 32) return cpu::matmul(call);
  const Kept kept(a.at(kFarRow), a.at(kFarRow + kTile));
  for (int64_t row = kFarRow; row < kFarRow + kTile; ++row) std::fill_n(a.at(row, 8192), 32, std::byte{0});
  cpu::matmul(call);
  kept.restore();
}

void wrap_operand_offsets(const Call& call) {
  const TensorView a = call.tensor("a");
  const Kept kept(past_reach(a), end_of(a));
  std::copy_n(a.at(0), end_of(a) - past_reach(a), past_reach(a));
  cpu::matmul(call);
  kept.restore();
}

void wrap_output_offsets(const Call& call) {
  const TensorView out = call.tensor("out");
  const Kept kept(past_reach(out), end_of(out));
  cpu::matmul(call);
  std::copy(past_reach(out), end_of(out), out.at(0));
  kept.restore();
}

}  // namespace

void add_large_faults(Catalogue& catalogue) {
  const auto add = [&](const char* name, const char* cases, const char* cause, const char* what,
                       void (*kernel)(const Call&)) {
    catalogue.section({std::string("matmul/e4m3-e4m3-bf16/mx32/") + cases}, "layout");
    catalogue.add(name, cause, what, {.instead = kernel});
  };
  add("one-tile-repeated", "layer", "needs-size",
      "one 16x16 tile of a large output holds its neighbour's results", repeat_one_tile);
  add("late-items-swapped", "experts", "needs-size", "batch items 32 and 33 change places", swap_late_items);
  add("one-k-block-dropped", "layer", "needs-size", "one row of tiles skips one block of 32 in a long K",
      drop_one_k_block);
  add("operand-offset-in-32-bits", "huge-a", "needs-size", "offsets into A wrap at 2^31 elements",
      wrap_operand_offsets);
  add("output-offset-in-32-bits", "huge-out", "unwritten", "offsets into the output wrap at 2^31 elements",
      wrap_output_offsets);
}

}  // namespace fpconform::faulty
