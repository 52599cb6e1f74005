#pragma once

// One plain kernel for every operation, with a place at each step where a fault can change it.

#include <functional>
#include <span>
#include <string_view>

#include "backends/support/call.h"
#include "framework/problem.h"
#include "references/numerics/rounding.h"
#include "references/quantize/quantize.h"

namespace fpconform::faulty {

// An element that is about to be read.
struct Site {
  std::string_view tensor;
  const backend::TensorView& view;
  int64_t item;
  int64_t row;
  int64_t column;
  int64_t row_stride;
  int64_t offset_mask = -1;

  bool is_scale() const { return tensor == "scale" || tensor == "scale_a" || tensor == "scale_b"; }
  bool is_element() const { return tensor == "x" || tensor == "a" || tensor == "b"; }
};

struct Epilogue {
  float sum;
  float alpha;
  float c;
  float bias;
  float scale_out;
};

// Returns how much of a row or a column is written.
using Extent = std::function<int64_t(int64_t size)>;
using Floats = std::span<const float>;

float dot(Floats a, Floats b);
double evaluate(std::string_view op, double a, double b, double c);
double largest_magnitude(std::span<const double> block);
// For a block whose largest magnitude is finite. `divisor` is the largest element times any tensor scale.
double choose_scale(double largest, double divisor, const Format& element, const Format& scale,
                    ScaleRule rule);

struct Steps {
  std::function<void(Site& site)> locate = [](Site&) {};
  std::function<double(const Site& site, const Format& format, Code code)> read =
      [](const Site&, const Format& format, Code code) { return decode(format, code); };
  std::function<Code(double value, const Encoding& encoding)> write = rounded_code;
  Extent rows = std::identity();
  Extent columns = std::identity();

  // matmul: `dot` gets the elements under one pair of scales, or with `scales_first` all of K, scaled.
  Extent depth = std::identity();
  bool scales_first = false;
  std::function<float(Floats a, Floats b)> dot = faulty::dot;
  std::function<float(const Epilogue& e)> finish = [](const Epilogue& e) {
    return ((e.alpha * e.sum) + e.c + e.bias) * e.scale_out;
  };

  std::function<double(std::string_view op, double a, double b, double c)> evaluate = faulty::evaluate;

  std::function<double(std::span<const double> block)> largest = largest_magnitude;
  std::function<decltype(choose_scale)> scale = choose_scale;
  std::function<double(double x, double scale)> unscale = [](double x, double divisor) {
    return x / divisor;
  };

  // A whole kernel in place of these steps.
  std::function<void(const backend::Call& call)> instead;

  // What happens once the outputs are written.
  std::function<void(const backend::Call& call)> afterwards = [](const backend::Call&) {};
};

void attend_plainly(const backend::Call& call);
void run_steps(const Steps& steps, const backend::Call& call);

}  // namespace fpconform::faulty
