// Faults of integer matmuls and quantizers.

#include <cmath>

#include "backends/faulty/around_cpu.h"

namespace fpconform::faulty {
namespace {

using Bytes = std::span<const int64_t>;

Steps summing(double (*sum)(Bytes a, Bytes b)) {
  return computing([=](Problem& problem) {
    const std::vector<int64_t> a = integers_of(problem.input("a"));
    const std::vector<int64_t> b = integers_of(problem.input("b"));
    const auto depth = static_cast<size_t>(problem.input("a").spec().columns());
    Tensor out(problem.outputs.front());
    const int64_t m = out.spec().rows();
    const int64_t n = out.spec().columns();
    refill(out, [&](const Tensor&, int64_t i) {
      return sum(Bytes(a).subspan(i / n * depth, depth),
                 Bytes(b).subspan(((i / n / m * n) + (i % n)) * depth, depth));
    });
    return Outputs{{out}};
  });
}

double sum_saturating_pairs(Bytes a, Bytes b) {
  int64_t sum = 0;
  for (size_t k = 0; k < a.size(); k += 2) {
    const int64_t second = k + 1 < a.size() ? (a[k + 1] + 128) * b[k + 1] : 0;
    sum += std::clamp<int64_t>(((a[k] + 128) * b[k]) + second, INT16_MIN, INT16_MAX);
  }
  for (const int64_t weight : b) sum -= 128 * weight;
  return static_cast<double>(sum);
}

double sum_in_f32(Bytes a, Bytes b) {
  float sum = 0;
  for (size_t k = 0; k < a.size(); ++k) sum += static_cast<float>(a[k] * b[k]);
  return sum;
}

Steps changing_zero_points(const char* name, double (*change)(double zero)) {
  return refilling_input(name, [=](const Tensor& old, int64_t i) { return change(old.value(i)); }, &kI32);
}

// A quantizer for rows, in f32. `top` is what the largest magnitude becomes.
Steps quantizing_rows(float top, float (*round)(float value), float least = -128) {
  return computing([=](Problem& problem) {
    const Tensor& x = problem.input("x");
    const int64_t width = x.spec().columns();
    Outputs outputs{{Tensor(*problem.find_output("out"))}, {Tensor(*problem.find_output("scale"))}};
    refill(outputs[1].tensor, [&](const Tensor&, int64_t row) {
      float largest = 0;
      for (int64_t i = row * width; i < (row + 1) * width; ++i)
        largest = std::fmax(largest, std::fabs(static_cast<float>(x.value(i))));
      return largest == 0 ? 1 : largest / top;
    });
    refill(outputs[0].tensor, [&](const Tensor&, int64_t i) {
      return std::fmax(
          round(static_cast<float>(x.value(i)) / static_cast<float>(outputs[1].tensor.value(i / width))),
          least);
    });
    return outputs;
  });
}

void add_integer_quantizers(Catalogue& catalogue) {
  const auto to_nearest = [](float value) { return std::nearbyint(value); };
  const auto away = [](float value) { return std::round(value); };
  const auto toward_zero = [](float value) { return std::trunc(value); };
  catalogue.section({"quantize/bf16-i8/row"}, "rounding");
  catalogue.add("integers-truncated", "other-rounding", "a cast to i8 truncates, which is not declared",
                quantizing_rows(127, toward_zero));
  catalogue.section({"quantize/bf16-i8/row"}, "");
  catalogue.add("right-integers-symmetric", "", "clamps at -127", quantizing_rows(127, to_nearest, -127));
  catalogue.add("right-integers-ties-away", "", "rounds ties away from zero", quantizing_rows(127, away))
      .declares = {{"integer_rounding", "nearest-away"}};
  catalogue.add("right-integers-truncated", "", "truncates, and says so", quantizing_rows(127, toward_zero))
      .declares = {{"integer_rounding", "toward-zero"}};
  catalogue
      .add("right-integers-centered", "", "divides the maximum by 127.5", quantizing_rows(127.5, to_nearest))
      .declares = {{"integer_range", "centered"}};
}

}  // namespace

void add_integer_faults(Catalogue& catalogue) {
  catalogue.section({"matmul/i8-i8-i32"}, "accumulation");
  catalogue.add("pairs-saturate", "int16-saturation",
                "each two products are added with saturation at 16 bits", summing(sum_saturating_pairs),
                "uxlfoundation/oneDNN/issues/476");
  catalogue.add("integer-sums-in-f32", "sums-through-f32", "the sums of integers are held in f32",
                summing(sum_in_f32));
  catalogue.section({"matmul/u8-i8-i32/unscaled"}, "special-codes");
  catalogue.add(
      "unsigned-read-as-signed", "other-signedness", "unsigned activations are read as signed",
      refilling_input("a", [](const Tensor& old, int64_t i) { return decode(kI8, old.code(i)); }, &kI8));
  catalogue.section({"matmul/i8-i8-bf16/row-zero"}, "scale-use");
  catalogue.add("zero-point-added", "wrong-zero-point", "the activations' zero point is added",
                changing_zero_points("zero_a", [](double zero) { return -zero; }));
  catalogue.section({"matmul/f16-u4-f16/1x128-zero"}, "scale-use");
  catalogue.add("zero-point-wraps", "wrong-zero-point",
                "a zero point is stored less 1, and a 0 comes back as 16",
                changing_zero_points("zero_b", [](double zero) { return zero == 0 ? 16 : zero; }));
  catalogue.section({"matmul/f16-u4-f16/*-zero/mixed", "matmul/f16-u4-f16/*-zero/random"}, "scale-use");
  catalogue.add("groups-of-512-give-zeros", "all-zero,zeros",
                "there is no kernel for groups of 512, and the output stays zero",
                changing_outputs([](const Problem& problem, Tensor& out) {
                  if (problem.block("block_b").columns == 512) out = Tensor(out.spec());
                }),
                "microsoft/onnxruntime/issues/28551");
  catalogue.add("single-row-takes-first-group", "wrong-scale",
                "with one row and groups above 32, each group gets the first one's scale",
                changing_inputs([](Problem& problem) {
                  if (problem.input("a").spec().rows() == 1 && problem.block("block_b").columns > 32)
                    refill(problem.input("scale_b"), [](const Tensor& old, int64_t i) {
                      return old.value(i - (i % old.spec().columns()));
                    });
                }),
                "intel/torch-xpu-ops/pull/5001");
  add_integer_quantizers(catalogue);
}

}  // namespace fpconform::faulty
