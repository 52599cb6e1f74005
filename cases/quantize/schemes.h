#pragma once

// The ways in which a quantizer scales its elements.

#include "cases/family.h"
#include "cases/values.h"

namespace fpconform {

enum class TensorScale : uint8_t { none, chosen, given };

struct Scheme {
  Block block;
  ScaleRule rule;
  const Format* scale;
  TensorScale tensor_scale = TensorScale::none;
  bool has_given_zero = false;

  // Returns the shape of the cases that have none of their own.
  Shape usual_shape() const;
  bool has_given_scales() const { return rule == ScaleRule::given || tensor_scale == TensorScale::given; }
  // Returns how many binades from 1 the values may lie for their scales to stay normal.
  int reach(const Format& element) const;
};

// Throws UsageError unless the name is that of a scheme for these elements.
Scheme parse_scheme(std::string_view name, const Format& element);
// Takes the formats of the input and of the elements.
std::vector<std::string> usual_quantizers(const Formats& formats);

// Adds the attributes, `out`, and the scales as inputs or as outputs. Given ones follow from `values`, as a
// calibration might make them: in odd parts too small, so that elements must saturate.
void add_quantizer(Problem& problem, const Scheme& scheme, const Format& element, const Tensor& values,
                   int part);

// Makes the given scales follow values that have changed.
void recalibrate(Problem& problem, const Scheme& scheme, const Tensor& values);

}  // namespace fpconform
