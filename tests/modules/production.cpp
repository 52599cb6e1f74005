// Kernels that round on purpose as production libraries do, each written from its description. The argument
// names one, and a + after that makes its results 1% too large.

#include <cmath>
#include <map>

#include "backends/model/problem_of.h"
#include "references/numerics/rounding.h"
#include "references/units/unit.h"

namespace fpconform {
namespace {

using backend::Call;
using Values = std::vector<float>;

float narrowed(double value, const Format& format) { return static_cast<float>(round_to(value, format)); }

Values values_of(const Problem& problem, std::string_view name) {
  const Tensor* const tensor = problem.find_input(name);
  Values values(tensor == nullptr ? 0 : static_cast<size_t>(tensor->size()));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = static_cast<float>(tensor->value(i));
  return values;
}

float at_or(const Values& values, int64_t index, float absent) {
  return values.empty() ? absent : values[index];
}

// One call, and the means to answer it.
struct Job {
  const Call& call;
  Problem problem;
  std::string kernel;
  float error;

  void store(const char* name, int64_t index, double value, const Encoding& encoding) const {
    const backend::TensorView view = call.tensor(name);
    backend::store_code(view, index / view.columns(), index % view.columns(), rounded_code(value, encoding));
  }
  void store_out(int64_t index, float value) const {
    store("out", index, value * error, problem.out_encoding());
  }
};

// One operand of a matmul, with a scale beside each element.
struct Operand {
  Operand(const Problem& problem, const std::string& name)
      : format(&problem.input(name).format()),
        elements(values_of(problem, name)),
        scales(elements.size(), 1) {
    const TensorSpec& spec = problem.input(name).spec();
    const Values stored = values_of(problem, "scale_" + name);
    if (stored.empty()) return;
    const Block block = problem.block("block_" + name);
    for (int64_t i = 0; i < spec.size(); ++i)
      scales[i] = stored[block.scale_index(spec, i / spec.columns(), i % spec.columns())];
  }

  void multiply_out(const Format& to) {
    for (size_t i = 0; i < elements.size(); ++i)
      elements[i] = narrowed(elements[i] * std::exchange(scales[i], 1), to);
  }

  const Format* format;
  Values elements;
  Values scales;
};

class Matmul {
 public:
  explicit Matmul(const Job& job)
      : job_(job),
        a_(job.problem, "a"),
        b_(job.problem, "b"),
        depth_(job.problem.input("a").spec().columns()) {
    if (job.kernel == "dequantized" || job.kernel == "atomics" || job.kernel == "late-bias") {
      a_.multiply_out(job.kernel == "dequantized" ? kBf16 : kF32);
      b_.multiply_out(job.kernel == "dequantized" ? kBf16 : kF32);
    }
  }

  void run() const {
    const TensorSpec& out = job_.problem.outputs.front();
    const Values c = values_of(job_.problem, "c");
    const Values bias = values_of(job_.problem, "bias");
    const float alpha = at_or(values_of(job_.problem, "alpha"), 0, 1);
    const float scale_out = at_or(values_of(job_.problem, "scale_out"), 0, 1);
    for (int64_t at = 0; at < out.size(); ++at) {
      const int64_t row = at / out.columns();
      const int64_t column = at % out.columns();
      float value = std::fma(sum(row * depth_, ((row / out.rows() * out.columns()) + column) * depth_), alpha,
                             at_or(c, at, 0));
      if (job_.kernel == "late-bias" && !bias.empty()) value = narrowed(value, *out.format);
      job_.store_out(at, (value + at_or(bias, column, 0)) * scale_out);
    }
  }

 private:
  float in_f32(int64_t a, int64_t b, int64_t first, int64_t end) const {
    float total = 0;
    for (int64_t k = first; k < end; ++k) total += a_.elements[a + k] * b_.elements[b + k];
    return total;
  }

  float on_hopper(int64_t a, int64_t b, int64_t first, float start) const {
    const int64_t count = std::min<int64_t>(128, depth_ - first);
    const std::vector<double> left(&a_.elements[a + first], &a_.elements[a + first] + count);
    const std::vector<double> right(&b_.elements[b + first], &b_.elements[b + first] + count);
    static const Accumulator unit = parse_accumulator("hopper-fp8");
    return std::bit_cast<float>(
        run_unit(unit, {a_.format, left}, {b_.format, right}, std::bit_cast<Code>(start)));
  }

  float sum(int64_t a, int64_t b) const {
    const auto scale_at = [&](int64_t k) { return k < depth_ ? a_.scales[a + k] * b_.scales[b + k] : 1; };
    float total = 0;
    if (job_.kernel == "ratio") {
      for (int64_t k = 0; k < depth_; k += 128)
        total = on_hopper(a, b, k, total) * (scale_at(k) / scale_at(k + 128));
    } else if (job_.kernel == "column-scale-first") {
      for (int64_t k = 0; k < depth_; k += 128) total += on_hopper(a, b, k, 0);
      total = total * b_.scales[b] * a_.scales[a];
    } else if (job_.kernel == "atomics") {
      for (int64_t split = 0; split < 8; ++split)
        total = narrowed(total + narrowed(in_f32(a, b, split * depth_ / 8, (split + 1) * depth_ / 8), kBf16),
                         kBf16);
    } else {
      total = in_f32(a, b, 0, depth_);
    }
    return total;
  }

  const Job& job_;
  Operand a_;
  Operand b_;
  int64_t depth_;
};

class Attention {
 public:
  explicit Attention(const Job& job)
      : job_(job), out_(job.problem.outputs.front()), keys_(job.problem.input("k").spec().rows()) {
    for (const char* name : {"q", "k", "v", "scale_q", "scale_k", "scale_v", "alpha", "mask"})
      inputs_[name] = values_of(job.problem, name);
    for (const std::string name : {"k", "v"}) {
      Values& values = inputs_[name];
      const Values scales = std::exchange(inputs_["scale_" + name], {});
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = narrowed(values[i] * scales[i / (values.size() / scales.size())],
                             job.kernel == "dequantized" ? kBf16 : kF32);
    }
  }

  void run() const {
    const int64_t splits = job_.kernel == "atomics" ? 4 : 1;
    for (int64_t row = 0; row < out_.size() / out_.columns(); ++row) {
      const int64_t head = row / out_.rows();
      const Values weights = weights_of(head, row % out_.rows());
      const float* const v = of_head("v", head);
      for (int64_t column = 0; column < out_.columns(); ++column) {
        float total = 0;
        for (int64_t split = 0; split < splits; ++split) {
          float part = 0;
          for (int64_t key = split * keys_ / splits; key < (split + 1) * keys_ / splits; ++key)
            part += weights[key] * v[(key * out_.columns()) + column];
          total = splits == 1 ? part : narrowed(total + narrowed(part, kBf16), kBf16);
        }
        job_.store_out((row * out_.columns()) + column, total);
      }
    }
  }

 private:
  const float* of_head(const std::string& name, int64_t head) const {
    const Values& values = inputs_.at(name);
    if (values.empty()) return nullptr;
    const int64_t heads = job_.problem.input(name).spec().matrices();
    return &values[head / (out_.matrices() / heads) * (std::ssize(values) / heads)];
  }

  Values weights_of(int64_t head, int64_t query) const {
    const int64_t depth = job_.problem.input("q").spec().columns();
    const std::string& causal = job_.problem.attribute("causal");
    const int64_t last = causal == "none" ? keys_ : query + (causal == "top-left" ? 0 : keys_ - out_.rows());
    const float* const q = of_head("q", head) + (query * depth);
    const float* const k = of_head("k", head);
    const float* const mask = of_head("mask", head);
    const float factor = *of_head("alpha", head) * *of_head("scale_q", head);
    Values weights(static_cast<size_t>(keys_), -INFINITY);
    for (int64_t key = 0; key < keys_ && key <= last; ++key) {
      float logit = 0;
      for (int64_t d = 0; d < depth; ++d) logit += q[d] * k[(key * depth) + d];
      weights[key] = (logit * factor) + (mask == nullptr ? 0 : mask[(query * keys_) + key]);
    }
    const float top = std::ranges::max(weights);
    float divisor = 0;
    for (float& weight : weights) divisor += weight = std::exp(weight - top);
    for (float& weight : weights)
      weight = narrowed(weight, job_.kernel == "dequantized" ? kBf16 : kF32) / divisor;
    return weights;
  }

  const Job& job_;
  const TensorSpec& out_;
  int64_t keys_;
  std::map<std::string, Values> inputs_;
};

float largest_of(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::fmax(largest, std::fabs(value));
  return largest;
}

// Blocks lie along rows. DeepGEMM multiplies by the reciprocal, and vLLM divides and clamps.
void quantize_groups(const Job& job) {
  const Values x = values_of(job.problem, "x");
  const int64_t columns = job.problem.input("x").spec().columns();
  const int64_t width = job.problem.block("block").columns;
  const Format& element = *job.problem.out_encoding().format;
  const Format& scale_format = parse_format(job.call.tensor("scale").format());
  const bool is_vllm = job.kernel == "vllm";
  const auto top = static_cast<float>(is_vllm && &element == &kE4m3Fnuz ? 224 : max_value(element));
  for (int64_t first = 0, block = 0; first < std::ssize(x); ++block) {
    const int64_t count = std::min(width, columns - (first % columns));
    const float largest = largest_of(std::span(x).subspan(first, count));
    float scale = std::max(largest / top, 1e-12F);
    if (job.kernel != "scale-floor") scale = std::max(largest, is_vllm ? 1e-10F : 1e-4F) / top;
    if (&scale_format == &kE8m0 && is_vllm) {
      scale = std::exp2(std::ceil(std::log2(scale)));
    } else if (&scale_format == &kE8m0) {
      scale = std::bit_cast<float>((std::bit_cast<uint32_t>(scale) + 0x7FFFFF) & 0x7F800000);
    }
    job.store("scale", block, scale, {&scale_format});
    for (const int64_t end = first + count; first < end; ++first)
      job.store_out(first, is_vllm ? std::clamp(x[first] / scale, -top, top) : x[first] * (1 / scale));
  }
}

// A tensor of zeros gets the tensor scale 0.
void quantize_nvfp4(const Job& job) {
  const Values x = values_of(job.problem, "x");
  const int64_t columns = job.problem.input("x").spec().columns();
  const float tensor_scale = largest_of(x) / (448 * 6);
  job.store("tensor_scale", 0, tensor_scale, {&kF32});
  for (int64_t first = 0, block = 0; first < std::ssize(x); ++block) {
    const int64_t count = std::min<int64_t>(16, columns - (first % columns));
    const float wanted =
        tensor_scale == 0 ? 0 : largest_of(std::span(x).subspan(first, count)) / 6 / tensor_scale;
    const float scale = narrowed(std::clamp(wanted, 0x1p-6F, 448.0F), kE4m3);
    job.store("scale", block, std::isnan(wanted) ? kNan : scale, {&kUe4m3});
    for (const int64_t end = first + count; first < end; ++first)
      job.store_out(first, tensor_scale == 0 ? 0 : x[first] / tensor_scale / scale);
  }
}

// Each approximation errs by all that it may, up or down by the bits of its argument.
void approximate(const Job& job) {
  const auto off_by = [](float value, float argument, double share) {
    return static_cast<float>(
        value * (std::popcount(std::bit_cast<uint32_t>(argument)) % 2 == 0 ? 1 + share : 1 - share));
  };
  const auto tanh = [&](float x) {
    return std::isinf(x) ? std::tanh(x) : std::clamp(off_by(std::tanh(x), x, 0x1p-11), -1.0F, 1.0F);
  };
  const Values a = values_of(job.problem, job.problem.op == "div" ? "a" : "x");
  const Values b = values_of(job.problem, "b");
  for (int64_t i = 0; i < std::ssize(a); ++i) {
    if (job.problem.op == "div") {
      job.store_out(i, a[i] * off_by(1 / b[i], b[i], 0x1p-24));
    } else {
      job.store_out(i, job.problem.op == "tanh" ? tanh(a[i]) : a[i] / 2 * (1 + tanh(a[i] / 2)));
    }
  }
}

class Kernels {
 public:
  Kernels(const std::string& argument, int32_t /*device*/, const backend::Reply& /*reply*/)
      : name_(argument.substr(0, argument.find('+'))), error_(argument.ends_with('+') ? 1.01F : 1) {}

  void run(const Call& call, const backend::Reply& /*reply*/) const {
    const Job job{call, backend::problem_of(call), name_, error_};
    if (call.op() == "matmul") return Matmul(job).run();
    if (call.op() == "attention") return Attention(job).run();
    if (call.op() != "quantize") return approximate(job);
    name_ == "nvfp4" ? quantize_nvfp4(job) : quantize_groups(job);
  }

 private:
  std::string name_;
  float error_;
};

}  // namespace
}  // namespace fpconform

const fpconform_backend* fpconform_get_backend() {
  return &fpconform::backend::kBackendOf<fpconform::Kernels>;
}
