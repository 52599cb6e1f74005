// Faults in one of the code paths that a kernel picks by shape, and faults that only measuring explains.

#include "backends/faulty/catalogue.h"

namespace fpconform::faulty {
namespace {

using backend::Call;
using backend::TensorView;

// A kernel that is right, except where `takes_path` holds.
Steps on_path(bool (*takes_path)(const Call& call), const Steps& path) {
  return {.instead = [=](const Call& call) { run_steps(takes_path(call) ? path : Steps{}, call); }};
}

int64_t depth_of(const Call& call) { return call.tensor("a").columns(); }

void clear_rows_from_256(const Call& call) {
  const TensorView out = call.tensor("out");
  for (int64_t row = 0; row < out.rows(); ++row) {
    if (row % out.matrix_rows() >= 256) std::fill(out.at(row), out.at(row, out.columns()), std::byte{0});
  }
}

Steps finishing(float (*finish)(const Epilogue& e)) { return {.finish = finish}; }

void add_matmul_paths(Catalogue& catalogue) {
  catalogue.section({"matmul/e4m3-e4m3-bf16/row"}, "tails");
  catalogue.add("rows-from-256-cleared", "zeros", "rows from 256 on are zero",
                {.afterwards = clear_rows_from_256});
  catalogue.add("single-row-loses-32", "k-tail-dropped", "the path for one row takes K in steps of 64",
                on_path(
                    [](const Call& call) {
                      return call.tensor("out").matrix_rows() == 1 && depth_of(call) % 64 == 32 &&
                             depth_of(call) > 256;
                    },
                    {.depth = [](int64_t depth) { return depth - 32; }}));
  catalogue.add("middle-k-block-lost", "k-terms-dropped,k-tail-dropped",
                "the third block of 128 along K is skipped",
                reading([](const Site& site) { return site.tensor == "a" && site.column / 128 == 2; },
                        [](const Format&, Code, double value) { return value * 0; }));
  catalogue.section({"matmul/e4m3-e4m3-bf16/row"}, "scale-use");
  catalogue.add(
      "bias-in-each-split", "addend-weighted", "a long K is split in two, and each half adds the bias",
      on_path([](const Call& call) { return depth_of(call) > 2048; }, finishing([](const Epilogue& e) {
                return ((e.alpha * e.sum) + e.c + (2 * e.bias)) * e.scale_out;
              })));
  catalogue.add("mid-rows-too-large", "off-by-factor", "the path for 17 to 32 rows multiplies by 1.2",
                on_path([](const Call& call) { return (call.tensor("out").matrix_rows() - 1) / 16 == 1; },
                        finishing([](const Epilogue& e) { return 1.2F * Steps{}.finish(e); })));
  catalogue.section({"matmul/bf16-nf4-bf16/absmax64"}, "overflow");
  catalogue.add("activations-through-f16", "narrow-operands,f16-overflow",
                "bf16 activations pass through f16",
                replacing("a", [](double value) { return round_to(value, kF16); }));
}

}  // namespace

void add_shape_faults(Catalogue& catalogue) {
  add_matmul_paths(catalogue);
  catalogue.section({"quantize/bf16-e4m3/row"}, "tails");
  catalogue.add(
      "maximum-misses-last-8", "maximum-of-some", "past 256 elements, the maximum takes whole vectors of 16",
      {.largest = [](std::span<const double> block) {
        return largest_magnitude(block.size() > 256 && block.size() % 16 == 8 ? block.first(block.size() - 8)
                                                                              : block);
      }});
}

}  // namespace fpconform::faulty
