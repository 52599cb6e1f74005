// Plain fused quantizers, their faults, and faults of the quantizers that serving adds.

#include <atomic>
#include <cmath>

#include "backends/faulty/around_cpu.h"

namespace fpconform::faulty {
namespace {

// The defaults are right, and round nothing.
struct Fused {
  bool rounds_first_step = false;
  bool rounds_result = false;
  bool takes_weight_first = false;
  bool rounds_sum = false;
  bool rounds_sum_in_mean = false;
  bool adds_epsilon_after_root = false;
  const Format* squares = &kF32;
};

class FusedKernel {
 public:
  FusedKernel(const Fused& how, const Problem& problem)
      : how_(how), problem_(problem), x_(problem.input("x")), width_(problem.find_output("out")->columns()) {}

  Outputs run() const {
    Problem plain = problem_;
    plain.op = "quantize";
    Tensor& values = plain.input("x") = Tensor({"x", &kF32, problem_.find_output("out")->shape});
    const Tensor* const weight = problem_.find_input("weight");
    float norm = 0;
    refill(values, [&](const Tensor&, int64_t i) {
      if (weight == nullptr) return gated(i);
      if (i % width_ == 0) norm = inverse_norm(i);
      const float h = narrowed(how_.rounds_sum, sum_at(i));
      const auto factor = static_cast<float>(weight->value(i % width_));
      if (how_.takes_weight_first) return narrowed(true, h * factor) * norm;
      return narrowed(how_.rounds_result, narrowed(how_.rounds_first_step, h * norm) * factor);
    });
    Outputs outputs = outputs_on_cpu(plain);
    if (problem_.find_output("residual_out") != nullptr)
      refill(output(outputs, "residual_out").tensor, [&](const Tensor&, int64_t i) { return sum_at(i); });
    return outputs;
  }

 private:
  float narrowed(bool wanted, float value) const {
    return wanted ? static_cast<float>(round_to(value, x_.format())) : value;
  }

  float sum_at(int64_t index) const {
    const Tensor* const residual = problem_.find_input("residual");
    return static_cast<float>(x_.value(index)) +
           (residual == nullptr ? 0 : static_cast<float>(residual->value(index)));
  }

  float inverse_norm(int64_t first) const {
    float sum = 0;
    for (int64_t i = first; i < first + width_; ++i) {
      const float h = narrowed(how_.rounds_sum_in_mean, sum_at(i));
      sum += static_cast<float>(round_to(h * h, *how_.squares));
    }
    const float mean = sum / static_cast<float>(width_);
    const auto epsilon = static_cast<float>(problem_.scalar("epsilon"));
    return 1 / (how_.adds_epsilon_after_root ? std::sqrt(mean) + epsilon : std::sqrt(mean + epsilon));
  }

  float gated(int64_t index) const {
    const int64_t at = index + (index / width_ * width_);
    const auto gate = static_cast<float>(x_.value(at));
    return narrowed(how_.rounds_result, narrowed(how_.rounds_first_step, gate / (1 + std::exp(-gate))) *
                                            static_cast<float>(x_.value(at + width_)));
  }

  const Fused& how_;
  const Problem& problem_;
  const Tensor& x_;
  int64_t width_;
};

Steps fusing(const Fused& how) {
  return computing([=](Problem& problem) { return FusedKernel(how, problem).run(); });
}

// Past 8 groups, each of 8 warps takes as many, and those that are left over are not written.
Outputs share_groups_among_warps(Problem& problem) {
  Outputs outputs = outputs_on_cpu(problem);
  const int64_t groups = output(outputs, "scale").tensor.spec().columns();
  if (groups < 32 || groups % 8 == 0) return outputs;
  Output& out = output(outputs, "out");
  for (int64_t i = 0; i < out.tensor.size(); ++i)
    out.unwritten.push_back(i % out.tensor.spec().columns() / 128 >= groups / 8 * 8);
  return outputs;
}

// In long rows, a last vector of 8 that is not full runs on into the next row.
void overrun_vector_tails(const Problem& /*problem*/, Tensor& out) {
  const int64_t width = out.spec().columns();
  for (int64_t first = width; width > 512 && width % 8 != 0 && first < out.size(); first += width)
    out.set_code(first, 0);
}

// In one launch of five, a group's maximum misses its second half.
Outputs race_for_maximum(Problem& problem) {
  static std::atomic<int> launches = 0;
  Outputs outputs = outputs_on_cpu(problem);
  if (++launches % 5 != 0) return outputs;
  const int64_t width = problem.find_output("out")->columns();
  refill(problem.input("x"),
         [=](const Tensor& old, int64_t i) { return i % width % 64 < 32 ? old.value(i) : 0; });
  output(outputs, "scale") = output(outputs_on_cpu(problem), "scale");
  return outputs;
}

Outputs divide_by_tensor_scale_of_zero(Problem& problem) {
  Outputs outputs = outputs_on_cpu(problem);
  const Tensor& x = problem.input("x");
  for (int64_t i = 0; i < x.size(); ++i) {
    if (x.value(i) != 0) return outputs;
  }
  refill(output(outputs, "tensor_scale").tensor, [](const Tensor&, int64_t) { return 0; });
  refill(output(outputs, "scale").tensor, [](const Tensor&, int64_t) { return kNan; });
  return outputs;
}

void add_right_fusions(Catalogue& catalogue) {
  catalogue.section(
      {"rmsnorm-quantize/*f16-e4m3/row-residual/*-rows", "rmsnorm-quantize/*f16-e4m3/row-residual/random",
       "rmsnorm-quantize/bf16-*/random", "silu-mul-quantize/*/*-rows", "silu-mul-quantize/bf16-*/random"},
      "");
  const auto add = [&](const char* name, const char* what, const Fused& how, const char* roundings,
                       const char* residual) {
    catalogue.add(name, "", what, fusing(how)).declares = {{"fused_roundings", roundings},
                                                           {"residual_sum", residual}};
  };
  add("right-fused-each-step", "each step is rounded, as in vLLM",
      {.rounds_first_step = true, .rounds_result = true}, "each-step", "exact");
  add("right-fused-result", "the sum and the result are rounded, as by kernels that are not fused",
      {.rounds_result = true, .rounds_sum = true, .rounds_sum_in_mean = true}, "result", "rounded");
  add("right-fused-first-step", "the first step is rounded, and the sum outside the mean",
      {.rounds_first_step = true, .rounds_sum = true}, "first-step", "exact-mean");
  add("right-fused-weight-first",
      "the sum times the weight is rounded, as in FlashInfer's FP4 kernel, and nothing is declared",
      {.takes_weight_first = true}, "any", "any");
}

}  // namespace

void add_fused_faults(Catalogue& catalogue) {
  catalogue.section({"silu-mul-quantize/bf16-e4m3/1x128"}, "tails");
  catalogue.add("groups-among-8-warps", "unwritten", "groups that do not divide among 8 warps are left out",
                computing(share_groups_among_warps), "vllm-project/vllm/pull/28366");
  catalogue.add("gate-in-second-half", "wrong-halves", "the halves of a row are exchanged",
                refilling_input("x", [](const Tensor& old, int64_t i) {
                  const int64_t width = old.spec().columns();
                  return old.value(i - (i % width) + ((i + (width / 2)) % width));
                }));
  catalogue.section({"silu-mul-quantize/bf16-e4m3/1x64"}, "race");
  catalogue.add("group-maximum-races", "race,maximum-of-some",
                "now and then, a group's maximum misses half of it", computing(race_for_maximum),
                "vllm-project/vllm/pull/54111");
  catalogue.section({"rmsnorm-quantize/f16-e4m3/row"}, "tails");
  catalogue.add("tail-overruns-next-row", "zeros",
                "a row's last vector overwrites the first element of the next",
                changing_outputs(overrun_vector_tails), "ROCm/aiter/issues/5044");
  catalogue.section({"rmsnorm-quantize/f16-e4m3/row-residual"}, "functions");
  catalogue.add("epsilon-fixed", "wrong-epsilon", "epsilon is 1e-12, whatever is given",
                refilling_input("epsilon", [](const Tensor&, int64_t) { return 1e-12; }));
  catalogue.add("epsilon-after-root", "", "epsilon is added to the root",
                fusing({.adds_epsilon_after_root = true}));
  catalogue.add("squares-in-f16", "f16-overflow", "the squares are rounded to f16",
                fusing({.squares = &kF16}));
  catalogue
      .add("undeclared-roundings", "other-fused-roundings", "the result is rounded, and none is declared",
           fusing({.rounds_result = true}))
      .declares = {{"fused_roundings", "none"}};
  catalogue.section({"quantize/bf16-e2m1/nvfp4"}, "scale-choice");
  catalogue.add("zero-tensor-gives-nan", "",
                "a tensor of zeros has the tensor scale 0, which its blocks are divided by",
                computing(divide_by_tensor_scale_of_zero));
  add_right_fusions(catalogue);
}

}  // namespace fpconform::faulty
