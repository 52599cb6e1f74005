#include "backends/faulty/kernel.h"

#include <cmath>
#include <numbers>

#include "backends/model/problem_of.h"
#include "references/elementwise/elementwise.h"

namespace fpconform::faulty {
namespace {

using backend::TensorView;

class Kernel {
 public:
  Kernel(const Steps& steps, const backend::Call& call)
      : steps_(steps),
        call_(call),
        problem_(backend::problem_of(call)),
        out_(call.tensor("out")),
        encoding_(problem_.out_encoding()) {}

  void run() const {
    if (problem_.op == "matmul") {
      matmul();
    } else if (problem_.op == "quantize") {
      quantize(load("x"));
    } else if (problem_.op == "transpose-quantize") {
      quantize(turned(load("x")));
    } else if (problem_.op == "dequantize") {
      const std::vector<double> x = load("x");
      const std::vector<double> scales = spread(load("scale"), "x", "block");
      const double tensor_scale = scalar("tensor_scale");
      write([&](size_t at) { return x[at] * scales[at] * tensor_scale; });
    } else {
      pointwise();
    }
    steps_.afterwards(call_);
  }

 private:
  // Dense, or empty if the problem has no such tensor.
  std::vector<double> load(std::string_view name) const {
    std::vector<double> values;
    const std::optional<TensorView> view = call_.find(name);
    if (!view) return values;
    const Format& format = parse_format(view->format());
    const int64_t width = view->element_bytes();
    const int64_t columns = view->columns();
    const int64_t batch_stride = view->batch_stride();
    values.reserve(static_cast<size_t>(view->rows() * columns));
    for (int64_t row = 0; row < view->rows(); ++row) {
      const Site first{
          name, *view, row / view->matrix_rows(), row % view->matrix_rows(), 0, view->row_stride()};
      for (int64_t column = 0; column < columns; ++column) {
        Site site = first;
        site.column = column;
        steps_.locate(site);
        const int64_t offset =
            ((site.item * batch_stride) + (site.row * site.row_stride) + site.column) & site.offset_mask;
        const uint8_t* const bytes = view->data<const uint8_t>() + (offset * width);
        Code code = 0;
        for (int64_t i = 0; i < width; ++i) code |= Code{bytes[i]} << (8 * i);
        values.push_back(steps_.read(site, format, code));
      }
    }
    return values;
  }

  double scalar(std::string_view name) const {
    const std::vector<double> values = load(name);
    return values.empty() ? 1 : values[0];
  }

  const TensorSpec& spec_of(std::string_view name) const {
    return name == "out" ? *std::ranges::find(problem_.outputs, name, &TensorSpec::name)
                         : problem_.input(name).spec();
  }

  // A scale beside each element of `data`.
  std::vector<double> spread(const std::vector<double>& scales, std::string_view data,
                             const std::string& block_key) const {
    const TensorSpec& spec = spec_of(data);
    std::vector<double> each(static_cast<size_t>(spec.size()), 1);
    if (scales.empty()) return each;
    const Block block = problem_.block(block_key);
    for (int64_t row = 0; row < spec.size() / spec.columns(); ++row) {
      const int64_t first = block.scale_index(spec, row, 0);
      for (int64_t column = 0; column < spec.columns(); ++column)
        each[(row * spec.columns()) + column] = scales[first + (column / block.columns)];
    }
    return each;
  }

  // A kernel that writes too much repeats its last value.
  template <class ValueAt>
  void write(ValueAt value_at) const {
    const int64_t rows = out_.matrix_rows();
    const int64_t columns = out_.columns();
    for (int64_t row = 0; row < out_.rows(); ++row) {
      for (int64_t column = 0; row % rows < steps_.rows(rows) && column < steps_.columns(columns); ++column) {
        const auto at = static_cast<size_t>((row * columns) + std::min(column, columns - 1));
        backend::store_code(out_, row, column, steps_.write(value_at(at), encoding_));
      }
    }
  }

  void pointwise() const {
    const std::vector<double> a = load(call_.find("x") ? "x" : "a");
    const std::vector<double> b = load("b");
    const std::vector<double> c = load("c");
    if (problem_.op == "convert") {
      write([&](size_t at) { return a[at]; });
    } else {
      write([&](size_t at) {
        return steps_.evaluate(problem_.op, a[at], b.empty() ? 0 : b[at], c.empty() ? 0 : c[at]);
      });
    }
  }

  void matmul() const {
    const int64_t depth = call_.tensor("a").columns();
    const std::vector<double> scales_a = spread(load("scale_a"), "a", "block_a");
    const std::vector<double> scales_b = spread(load("scale_b"), "b", "block_b");
    const auto operand = [&](std::string_view name, const std::vector<double>& scales) {
      const std::vector<double> values = load(name);
      std::vector<float> floats(values.size());
      for (size_t i = 0; i < values.size(); ++i)
        floats[i] = static_cast<float>(values[i] * (steps_.scales_first ? scales[i] : 1));
      return floats;
    };
    const std::vector<float> a = operand("a", scales_a);
    const std::vector<float> b = operand("b", scales_b);
    const std::vector<double> c = load("c");
    const std::vector<double> bias = load("bias");
    Epilogue epilogue{.alpha = static_cast<float>(scalar("alpha")),
                      .scale_out = static_cast<float>(scalar("scale_out"))};
    const auto group = static_cast<size_t>(
        steps_.scales_first || !call_.find("scale_b") ? depth : problem_.block("block_b").columns);
    const auto end = static_cast<size_t>(steps_.depth(depth));
    const auto m = static_cast<size_t>(out_.matrix_rows());
    const auto n = static_cast<size_t>(out_.columns());
    write([&](size_t at) {
      const size_t of_a = at / n * static_cast<size_t>(depth);
      const size_t of_b = ((at / n / m * n) + (at % n)) * static_cast<size_t>(depth);
      epilogue.sum = 0;
      for (size_t k = 0; k < end; k += group) {
        const size_t count = std::min(group, end - k);
        const float sum = steps_.dot({&a[of_a + k], count}, {&b[of_b + k], count});
        epilogue.sum += steps_.scales_first ? sum
                                            : sum * static_cast<float>(scales_a[of_a + k]) *
                                                  static_cast<float>(scales_b[of_b + k]);
      }
      epilogue.c = c.empty() ? 0 : static_cast<float>(c[at]);
      epilogue.bias = bias.empty() ? 0 : static_cast<float>(bias[at % n]);
      return steps_.finish(epilogue);
    });
  }

  // Writes one scale, and returns it as it was stored.
  static double store_scale(const TensorView& view, int64_t index, double scale) {
    const Format& format = parse_format(view.format());
    const Code code = rounded_code(scale, {&format, Rounding::nearest_even, Overflow::saturate});
    backend::store_code(view, index / view.columns(), index % view.columns(), code);
    return decode(format, code);
  }

  // From the order of x to that of out.
  std::vector<double> turned(const std::vector<double>& x) const {
    const int64_t rows = out_.matrix_rows();
    const int64_t columns = out_.columns();
    std::vector<double> values(x.size());
    for (int64_t i = 0; i < std::ssize(x); ++i)
      values[i] = x[i - (i % (rows * columns)) + (i % columns * rows) + (i / columns % rows)];
    return values;
  }

  void quantize(const std::vector<double>& x) const {
    const Format& element = *encoding_.format;
    const TensorView scale = call_.tensor("scale");
    const Format& scale_format = parse_format(scale.format());
    const auto rule = parse<ScaleRule>("scale_rule", problem_.attribute("scale_rule"));
    const std::optional<TensorView> second_level = call_.find("tensor_scale");
    const auto chosen = [&](std::span<const double> block, double divisor, const Format& format) {
      const double largest = steps_.largest(block);
      return std::isfinite(largest) && std::isfinite(divisor)
                 ? steps_.scale(largest, divisor, element, format, rule)
                 : kNan;
    };
    const bool chooses_tensor_scale = second_level && second_level->raw().is_output != 0;
    const double tensor_scale =
        chooses_tensor_scale
            ? store_scale(*second_level, 0, chosen(x, max_value(element) * max_value(scale_format), kF32))
            : scalar("tensor_scale");

    std::vector<double> scales = rule == ScaleRule::given ? load("scale") : std::vector<double>();
    if (rule != ScaleRule::given) {
      const TensorSpec& spec = spec_of("out");
      const Block block = problem_.block("block");
      std::vector<std::vector<double>> blocks(static_cast<size_t>(scale.rows() * scale.columns()));
      for (int64_t i = 0; i < spec.size(); ++i)
        blocks[block.scale_index(spec, i / out_.columns(), i % out_.columns())].push_back(x[i]);
      for (const std::vector<double>& values : blocks)
        scales.push_back(store_scale(scale, std::ssize(scales),
                                     chosen(values, max_value(element) * tensor_scale, scale_format)));
    }
    const std::vector<double> each = spread(scales, "out", "block");
    write([&](size_t at) { return steps_.unscale(x[at], each[at] * tensor_scale); });
  }

  const Steps& steps_;
  const backend::Call& call_;
  Problem problem_;
  TensorView out_;
  Encoding encoding_;
};

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace

// In eight lanes, as a vector unit would.
float dot(Floats a, Floats b) {
  std::array<float, 8> lanes{};
  size_t k = 0;
  for (; k + lanes.size() <= a.size(); k += lanes.size()) {
    for (size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane] += a[k + lane] * b[k + lane];
  }
  float sum = 0;
  for (; k < a.size(); ++k) sum += a[k] * b[k];
  for (const float lane : lanes) sum += lane;
  return sum;
}

double evaluate(std::string_view op, double a, double b, double c) {
  switch (static_cast<Function>(backend::find_elementwise(op).value_or(0))) {
    case Function::add: return a + b;
    case Function::sub: return a - b;
    case Function::mul: return a * b;
    case Function::div: return a / b;
    case Function::sqrt: return std::sqrt(a);
    case Function::rsqrt: return 1 / std::sqrt(a);
    case Function::fma: return (a * b) + c;
    case Function::min: return std::fmin(a, b);
    case Function::max: return std::fmax(a, b);
    case Function::neg: return -a;
    case Function::abs: return std::fabs(a);
    case Function::relu: return std::fmax(a, 0);
    case Function::exp: return std::isinf(a) ? std::exp(a) : std::exp(std::min(a, 700.0));
    case Function::tanh: return std::tanh(a);
    case Function::silu: return a * logistic(a);
    case Function::gelu_erf: return a * std::erfc(-a / std::numbers::sqrt2) / 2;
    case Function::gelu_tanh:
      return a * logistic(std::sqrt(8 / std::numbers::pi) * (a + (0.044715 * a * a * a)));
  }
  return a;
}

double largest_magnitude(std::span<const double> block) {
  double largest = 0;
  for (const double value : block)
    largest = std::isnan(value) ? kInfinity : std::max(largest, std::fabs(value));
  return largest;
}

double choose_scale(double largest, double divisor, const Format& element, const Format& scale,
                    ScaleRule rule) {
  if (rule != ScaleRule::amax) return power_of_two(mx_scale_exponent(largest, element, rule));
  return std::max(largest / divisor, power_of_two(scale.min_exponent()));
}

void run_steps(const Steps& steps, const backend::Call& call) {
  if (steps.instead) return steps.instead(call);
  if (call.op() == "attention") return attend_plainly(call);
  if (call.attribute("rounding") == kStochastic)
    throw backend::Unsupported("this kernel draws no random numbers");
  backend::decline_if_large(call, "this kernel");
  Kernel(steps, call).run();
}

}  // namespace fpconform::faulty
