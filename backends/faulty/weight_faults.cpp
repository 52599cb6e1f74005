// Kernels for 16-bit activations and narrow weights.

#include "backends/faulty/around_cpu.h"

namespace fpconform::faulty {
namespace {

struct Weight {
  double element;
  double zero;
  double scale;
  double offset;
  double alpha;
  const Format& narrow;

  double rounded(double value) const { return round_to(round_to(value, kF32), narrow); }
};

// The weights become values in the activations' format first.
Steps dequantizing(double (*value_of)(const Weight& weight), bool takes_alpha = false) {
  return changing_inputs([=](Problem& problem) {
    const Block block = problem.block("block_b");
    const Format& narrow = problem.input("a").format();
    const std::array<const Tensor*, 3> per_block{problem.find_input("zero_b"), problem.find_input("scale_b"),
                                                 problem.find_input("offset_b")};
    const double alpha = problem.scalar("alpha");
    refill(
        problem.input("b"),
        [&](const Tensor& old, int64_t i) {
          const int64_t at =
              block.scale_index(old.spec(), i / old.spec().columns(), i % old.spec().columns());
          const auto of = [&](size_t which) {
            return per_block[which] == nullptr ? 0 : per_block[which]->value(at);
          };
          return round_to(value_of({old.value(i), of(0), of(1), of(2), alpha, narrow}), kF32);
        },
        &narrow);
    for (const char* name : {"zero_b", "scale_b", "offset_b", takes_alpha ? "alpha" : ""})
      problem.remove_input(name);
  });
}

Outputs scale_rounded_sums(Problem& problem) {
  const Tensor& scales = problem.input("scale_b");
  Problem bare = problem;
  for (const char* name : {"scale_b", "alpha", "c", "bias", "scale_out"}) bare.remove_input(name);
  if (bare.inputs.size() + 1 != problem.inputs.size())
    throw backend::Unsupported("this kernel has no epilogue");
  Outputs outputs = outputs_on_cpu(bare);
  refill(outputs[0].tensor, [&](const Tensor& sums, int64_t i) {
    const int64_t n = sums.spec().columns();
    return round_to(sums.value(i) * scales.value((i / n / sums.spec().rows() * n) + (i % n)), kF32);
  });
  return outputs;
}

// Four slices of K. One that is narrower than the tile of 32 takes the next slice's terms too.
void overrun_short_slices(Problem& problem) {
  const int64_t depth = problem.input("a").spec().columns();
  if (depth != 64 || problem.input("a").spec().rows() == 1) return;
  refill(problem.input("a"),
         [=](const Tensor& old, int64_t i) { return old.value(i) * (i % depth < 16 ? 1 : 2); });
}

void add_right_weights(Catalogue& catalogue) {
  const auto of_values = [](const std::string& family) {
    return std::vector{family + "/random", family + "/mixed", family + "/full-*", family + "/zero-points",
                       family + "/same-sign"};
  };
  const auto joined = [&](const std::string& with_zeros, std::initializer_list<const char*> others) {
    std::vector<std::string> cases = of_values(with_zeros);
    cases.insert(cases.end(), others.begin(), others.end());
    return cases;
  };
  catalogue.section(
      joined("matmul/*f16-*4-*f16/1x*",
             {"matmul/*f16-e4m3-*/random", "matmul/*f16-e4m3-*/full-*", "matmul/*f16-e2m1-*/every-scale-b"}),
      "");
  catalogue.add("right-weights-rounded", "",
                "each weight times its scale is rounded to 16 bits, as in Marlin",
                dequantizing([](const Weight& w) { return ((w.element - w.zero) * w.scale) + w.offset; }));
  catalogue.add("right-weights-in-steps", "",
                "the scale, its product and the sum with the offset are each rounded",
                dequantizing([](const Weight& w) {
                  return w.rounded((w.element - w.zero) * w.rounded(w.scale)) + w.offset;
                }));
  catalogue.section(of_values("matmul/*f16-u4-*f16/1x128-zero"), "");
  catalogue.add(
      "right-zero-point-apart", "", "the zero point times the scale is rounded, and subtracted in one fma",
      dequantizing([](const Weight& w) { return (w.element * w.scale) - w.rounded(w.zero * w.scale); }));
  catalogue.section({"matmul/*f16-e2m1-*/nvfp4/random", "matmul/*f16-e2m1-*/nvfp4/full-*"}, "");
  catalogue.add("right-tensor-scale-in-weights", "",
                "each weight is rounded with both of its scales, as in ONNX Runtime",
                dequantizing([](const Weight& w) { return w.element * w.scale * w.alpha; }, true));
  catalogue.section({"matmul/bf16-i4-bf16/row", "matmul/bf16-i8-bf16/row"}, "");
  catalogue
      .add("right-scale-after-rounding", "", "the rounded sum is scaled, and it says so",
           computing(scale_rounded_sums))
      .declares = {{"scale_order", "after-rounding"}};
}

}  // namespace

void add_weight_only_faults(Catalogue& catalogue) {
  catalogue.section({"matmul/f16-e2m1-f16/mx32"}, "scale-use");
  catalogue.add(
      "subnormal-scales-vanish", "zeros,outputs-flushed", "scales that are subnormal in f16 become zero",
      dequantizing([](const Weight& w) { return w.element * (w.scale < 0x1p-14 ? 0 : w.rounded(w.scale)); }),
      "1CatAI/1Cat-vLLM/pull/222");
  catalogue.section({"matmul/bf16-e2m1-bf16/mx32"}, "scale-use");
  catalogue.add(
      "scale-byte-undecoded", "wrong-factors,off-by-factor",
      "with one row and fewer than 8 columns, the scale's byte is the factor",
      changing_inputs([](Problem& problem) {
        if (problem.input("a").spec().rows() == 1 && problem.input("b").spec().rows() < 8)
          refill(problem.input("scale_b"), [](const Tensor& old, int64_t i) { return old.code(i); }, &kF32);
      }),
      "ml-explore/mlx/issues/3762");
  catalogue.section({"matmul/bf16-e2m1-bf16/nvfp4"}, "tails");
  catalogue.add("short-slices-overlap", "k-terms-weighted",
                "a slice of K that is narrower than the tile reads its neighbour",
                changing_inputs(overrun_short_slices), "ml-explore/mlx/pull/3854");
  add_right_weights(catalogue);
}

}  // namespace fpconform::faulty
