#include <fmt/format.h>

#include <cmath>

#include "backends/faulty/catalogue.h"
#include "references/numerics/rounding.h"

namespace fpconform::faulty {
namespace {

const std::vector<std::string> kEveryScaling{"matmul/e4m3-e4m3-*"};
const std::vector<std::string> kMx{"matmul/*/mx32"};
const std::vector<std::string> kBlockwise{"matmul/*/1x128", "matmul/*/1x128-128x128"};

std::function<bool(const Site&)> named(std::string_view tensor) {
  return [=](const Site& site) { return site.tensor == tensor; };
}

Code byte_in_row(const Site& site, int64_t column) {
  return std::to_integer<Code>(*site.view.at((site.item * site.view.matrix_rows()) + site.row, column));
}

// `move` changes where the elements of one tensor are read.
Steps moving(std::string_view tensor, const std::function<void(Site&)>& move) {
  return {.locate = [=](Site& site) {
    if (site.tensor == tensor) move(site);
  }};
}

// Each column is exchanged with the one whose index differs in the bits of `mask`, if the row has that one.
Steps exchanging_columns(std::string_view tensor, int64_t mask) {
  return moving(tensor, [=](Site& site) {
    if ((site.column ^ mask) < site.view.columns()) site.column ^= mask;
  });
}

// Adds `terms` products at a time, and keeps so many fraction bits of the running sum.
Steps keeping(int bits, size_t terms) {
  return {.dot = [=](Floats a, Floats b) {
    float sum = 0;
    for (size_t k = 0; k < a.size(); k += terms) {
      const size_t count = std::min(terms, a.size() - k);
      sum += dot(a.subspan(k, count), b.subspan(k, count));
      sum = std::bit_cast<float>(std::bit_cast<uint32_t>(sum) & (~0U << (23 - bits)));
    }
    return sum;
  }};
}

void add_scale_byte_faults(Catalogue& faults) {
  faults.section(kMx, "e8m0");
  faults.add("scale-byte-signed", "scale-sign-extended", "a scale byte is widened through a signed type",
             reading(&Site::is_scale,
                     [](const Format&, Code code, double value) { return code < 128 ? value : 0; }));
  for (const std::string_view tensor : {"scale_a", "scale_b"}) {
    faults.add(fmt::format("packed-scales-sign-extended-{}", tensor.back()), "scale-sign-extended",
               "a sign-extended byte is ORed over those above it in its word",
               {.read =
                    [=](const Site& site, const Format& format, Code code) {
                      for (int64_t lower = site.column / 4 * 4; site.tensor == tensor && lower < site.column;
                           ++lower) {
                        if (byte_in_row(site, lower) >= 128) return kNan;
                      }
                      return decode(format, code);
                    }},
               "ROCm/rocm-libraries/pull/11696");
  }
  faults.add(
      "scale-byte-zero-is-zero", "e8m0-shifted", "byte 0 counts as zero",
      reading(&Site::is_scale, [](const Format&, Code code, double value) { return code == 0 ? 0 : value; }),
      "uxlfoundation/oneDNN/pull/4218");
  faults.add("scale-byte-nan-is-infinity", "e8m0-shifted", "byte 0xFF counts as infinity",
             reading(&Site::is_scale,
                     [](const Format&, Code code, double value) { return code == 255 ? kInfinity : value; }),
             "triton-lang/triton/pull/11624");
  faults.add("scale-bias-128", "off-by-factor", "B's scale bytes have the bias 128",
             replacing("scale_b", [](double value) { return value / 2; }));
}

void add_scale_use_faults(Catalogue& faults) {
  faults.section(kEveryScaling, "scale-use");
  const auto one = [](double) { return 1.0; };
  const auto zero = [](double) { return 0.0; };
  faults.add("scale-a-dropped", "input-dropped", "A's scales are not applied", replacing("scale_a", one),
             "vllm-project/vllm/pull/51363");
  faults.add("scale-b-inverted", "scale-inverted", "B's scales divide",
             replacing("scale_b", [](double value) { return 1 / value; }));
  faults.add("scale-out-dropped", "input-dropped", "the output scale is never passed on",
             replacing("scale_out", one), "pytorch/pytorch/issues/190449");
  faults.add("scale-out-inverted", "scale-inverted", "the output scale divides",
             replacing("scale_out", [](double value) { return 1 / value; }));
  faults.add("alpha-dropped", "input-dropped", "alpha is taken as 1", replacing("alpha", one));
  faults.add("bias-dropped", "input-dropped", "the bias is not added", replacing("bias", zero));
  faults.add(
      "alpha-scales-bias", "epilogue-order", "the bias is added before alpha",
      {.finish = [](const Epilogue& e) { return ((e.alpha * (e.sum + e.bias)) + e.c) * e.scale_out; }});
  faults.add(
      "scale-out-misses-c", "epilogue-order", "c is added after the output scale",
      {.finish = [](const Epilogue& e) { return (((e.alpha * e.sum) + e.bias) * e.scale_out) + e.c; }});
  faults.section({"matmul/*/row", "matmul/*/1x128"}, "scale-use");
  faults.add("scales-in-bf16", "narrow-scales", "f32 scales are held in bf16",
             replacing("scale_a", [](double value) { return round_to(value, kBf16); }),
             "flashinfer-ai/flashinfer/pull/3497");
  faults.add("scales-in-f16", "narrow-scales,f16-overflow", "f32 scales are held in f16",
             replacing("scale_b", [](double value) { return round_to(value, kF16); }));
}

void add_layout_faults(Catalogue& faults) {
  faults.section(kBlockwise, "layout");
  faults.add("split-k-restarts-scales", "wrong-scale",
             "each slice of two blocks uses the first slice's scales",
             moving("scale_b", [](Site& site) { site.column %= 2; }), "NVIDIA/cutlass/pull/3615");
  faults.add("first-scale-of-row", "wrong-scale", "the scale does not move on along K",
             moving("scale_a", [](Site& site) { site.column = 0; }));
  faults.section(kMx, "layout");
  faults.add("scale-of-block-before", "wrong-scale", "the scale is loaded one block late",
             moving("scale_a", [](Site& site) { site.column = std::max<int64_t>(site.column - 1, 0); }),
             "iree-org/iree/issues/22104");
  faults.add("scale-bytes-reversed", "wrong-scale", "the four scales of a word are in the wrong order",
             exchanging_columns("scale_b", 3));
  faults.add("scale-rows-repeat-at-32", "wrong-scale", "the row of a scale is taken within its tile of 32",
             moving("scale_a", [](Site& site) { site.row %= 32; }));
  faults.add("scale-rows-repeat-at-128", "wrong-scale", "the row of a scale is taken within its tile of 128",
             moving("scale_b", [](Site& site) { site.row %= 128; }));
  faults.add("scale-stride-padded", "reads-stale-memory", "scale rows are read as if padded to four blocks",
             moving("scale_a", [](Site& site) { site.row_stride = round_up(site.row_stride, 4); }),
             "ROCm/aiter/pull/2900");
  faults.section({"matmul/*/tensor"}, "layout");
  faults.add("batch-shares-scale", "wrong-batch-item", "each batch item uses the first one's scale",
             moving("scale_a", [](Site& site) { site.item = 0; }));
  faults.section(kEveryScaling, "layout");
  faults.add("batch-shares-b", "wrong-batch-item", "B's batch stride is zero",
             moving("b", [](Site& site) { site.item = 0; }));
  faults.add("leading-dimension-is-k", "strides", "A's row stride is taken to be K",
             moving("a", [](Site& site) { site.row_stride = site.view.columns(); }),
             "pytorch/FBGEMM/pull/2919");
  faults.add("k-halves-exchanged", "k-order", "A's two runs of 16 in each 32 are exchanged",
             exchanging_columns("a", 16));
  faults.section({"matmul/e2m1-e2m1-*"}, "layout");
  faults.add("nibbles-exchanged", "k-order", "B's first FP4 element is taken from the high nibble",
             exchanging_columns("b", 1), "triton-lang/triton/pull/5197");

  faults.section(kEveryScaling, "special-codes");
  faults.add("operands-of-other-family", "other-fp8-family", "OCP operands are read as FNUZ",
             reading_other_family(), "ROCm/rocm-libraries/pull/9113");
  faults.add("operands-flushed", "inputs-flushed", "subnormal operands count as zero", flushing_inputs());
  faults.add("nan-operand-is-480", "nan-read-as-number", "E4M3's NaN is decoded like any other code",
             reading(&Site::is_element, [](const Format&, Code code, double value) {
               return std::isnan(value) ? std::copysign(480.0, 127.5 - code) : value;
             }));
  faults.section({"matmul/e4m3-e5m2-*"}, "special-codes");
  faults.add("b-read-in-format-of-a", "other-format", "mixed operands are both read as E4M3",
             reading(named("b"), [](const Format&, Code code, double) { return decode(kE4m3, code); }));
}

void add_tail_faults(Catalogue& faults) {
  faults.section(kEveryScaling, "tails");
  for (const int64_t tile : {4, 32, 128}) {
    faults.add(fmt::format("k-tail-of-{}-dropped", tile), "k-tail-dropped",
               fmt::format("K is rounded down to a multiple of {}", tile),
               {.depth = [=](int64_t depth) { return depth / tile * tile; }},
               tile == 32 ? "ROCm/legacy-rocm-build/issues/5722" : "");
  }
  faults.add("eight-splits-lose-rest", "k-tail-dropped",
             "a long K is cut into eight slices of whole tiles, and the rest is lost",
             {.depth = [](int64_t depth) { return depth < 4096 ? depth : depth / 1024 * 1024; }},
             "ROCm/aiter/issues/5286");
  faults.add("last-rows-unwritten", "unwritten", "rows past the last whole tile of 16 are not written",
             {.rows = [](int64_t rows) { return rows / 16 * 16; }}, "AMD-AGI/Primus-Turbo/issues/397");
  faults.add("tile-stored-whole", "stray-write", "the last tile of 8 columns is stored whole",
             {.columns = [](int64_t columns) { return round_up(columns, 8); }});

  faults.section(kMx, "memory");
  faults.add("scale-load-runs-past-k", "reads-stale-memory",
             "an unmasked load past the last scale meets masked elements",
             {.read =
                  [](const Site& site, const Format& format, Code code) {
                    const bool is_last = site.tensor == "scale_a" && site.column + 1 == site.view.columns() &&
                                         site.column % 2 == 0;
                    const Code beyond = is_last ? byte_in_row(site, site.column + 1) : 0;
                    return decode(format, code) + (0 * decode(kE8m0, beyond));
                  }},
             "triton-lang/triton/issues/10772");

  faults.section(kEveryScaling, "race");
  faults.add("rare-stale-tile", "race", "in every fifth launch, a large product's last output is stale",
             {.afterwards =
                  [launch = 0](const backend::Call& call) mutable {
                    const backend::TensorView out = call.tensor("out");
                    if (out.rows() >= 128 && ++launch % 5 == 0)
                      std::copy_n(out.at(0), out.element_bytes(), out.at(out.rows() - 1, out.columns() - 1));
                  }},
             "HazyResearch/HipKittens/pull/40");
}

void add_precision_faults(Catalogue& faults) {
  faults.section({"matmul/e4m3-e4m3-*/tensor", "matmul/e4m3-e4m3-*/row"}, "precision");
  faults
      .add("never-promotes", "narrow-accumulator", "a 13-bit sum is never promoted, though that is declared",
           keeping(13, 32), "NVIDIA/cutlass/pull/1641")
      .accumulator = "hopper-fp8:128";
  faults.add("sums-in-20-bits", "narrow-accumulator", "the running sum keeps 20 fraction bits",
             keeping(20, 1));
  faults.add("sums-in-10-bits", "narrow-accumulator", "the running sum keeps 10 fraction bits",
             keeping(10, 16));
  // Under a scale that is a power of two, that is a second rounding of the result too.
  faults.add("raw-sums-in-f16", "narrow-accumulator,rounds-twice,f16-overflow",
             "sums pass through f16 before they are scaled",
             {.dot = [](Floats a, Floats b) { return static_cast<float>(round_to(dot(a, b), kF16)); }});
  faults.section(kEveryScaling, "rounding");
  faults.add("output-truncated", "other-rounding", "the output is cut, not rounded",
             rounding_as(Rounding::toward_zero));
  faults.add("output-ties-away", "other-rounding", "the output is rounded by adding a half",
             rounding_as(Rounding::nearest_away));
  faults.section({"matmul/e4m3-e4m3-e4m3"}, "rounding");
  faults.add("output-through-bf16", "rounds-twice", "an FP8 output passes through bf16",
             rounding_through(kBf16));
  faults.section({"matmul/e4m3-e4m3-e4m3"}, "overflow");
  faults.add("output-does-not-saturate", "other-overflow-rule", "an FP8 output overflows to NaN",
             overflowing_as(Overflow::nonfinite));
}

Steps with_entry(Code changed, double entry) {
  return reading(named("b"),
                 [=](const Format&, Code code, double value) { return code == changed ? entry : value; });
}

void add_weight_faults(Catalogue& faults) {
  faults.section({"matmul/bf16-nf4-*"}, "layout");
  faults.add("nibbles-swapped", "k-order", "the low half of a byte is taken for the first weight",
             exchanging_columns("b", 1));
  faults.add("absmax-of-first-block", "wrong-scale", "every block of weights gets its row's first scale",
             moving("scale_b", [](Site& site) { site.column = 0; }));
  faults.add("ninth-row-is-eighth", "misplaced", "with just more than 8 rows, the ninth repeats the eighth",
             moving("a", [](Site& site) { site.row -= site.row == 8 && site.view.rows() < 16 ? 1 : 0; }));
  faults.section({"matmul/bf16-nf4-*"}, "special-codes");
  faults.add("nf4-entry-mistyped", "wrong-codebook-entry", "entry 12 is 0.404, not 0.4407",
             with_entry(12, 0.404));
  faults.section({"matmul/f16-bnbfp4-*"}, "special-codes");
  faults.add("fp4-subnormal-as-e2m1", "wrong-codebook-entry", "entry 1 is 1/12, as in E2M1, not 1/192",
             with_entry(1, 1.0 / 12));
  faults.section({"matmul/bf16-nf4-*"}, "precision");
  faults
      .add("codebook-in-bf16", "weights-rounded",
           "the codebook is held in bf16, though exact weights are declared",
           replacing("b", [](double value) { return round_to(value, kBf16); }))
      .declares = {{"accumulator.weights", "exact"}};
}

// NOLINTNEXTLINE(misc-no-recursion): it halves its range.
float pairwise(Floats a, Floats b) {
  const size_t half = a.size() / 2;
  return a.size() <= 4 ? dot(a, b)
                       : pairwise(a.first(half), b.first(half)) + pairwise(a.subspan(half), b.subspan(half));
}

void add_right_kernels(Catalogue& kernels) {
  kernels.section({"matmul"}, "");
  kernels.add("right-in-lanes", "", "eight lanes, and scales after each group", {});
  kernels.add("right-scales-first", "", "the operands are scaled before they are multiplied",
              {.scales_first = true});
  kernels.add("right-pairwise", "", "a tree of additions", {.dot = pairwise});
  kernels.add("right-backwards", "", "one sum, from the end of K", {.dot = [](Floats a, Floats b) {
                float sum = 0;
                for (size_t k = a.size(); k-- > 0;) sum += a[k] * b[k];
                return sum;
              }});
  Steps split = keeping(23, 48);
  split.scales_first = true;
  split.finish = [](const Epilogue& e) {
    return (e.sum * (e.alpha * e.scale_out)) + ((e.c * e.scale_out) + (e.bias * e.scale_out));
  };
  kernels.add("right-split-k", "",
              "splits of 48 that cross scale blocks, and an epilogue that is multiplied out", split);
}

}  // namespace

Steps replacing(std::string_view tensor, const std::function<double(double)>& change) {
  return reading(named(tensor), [=](const Format&, Code, double value) { return change(value); });
}

void add_matmul_faults(Catalogue& catalogue) {
  add_scale_byte_faults(catalogue);
  add_scale_use_faults(catalogue);
  add_layout_faults(catalogue);
  add_tail_faults(catalogue);
  add_precision_faults(catalogue);
  add_weight_faults(catalogue);
  add_right_kernels(catalogue);
}

}  // namespace fpconform::faulty
