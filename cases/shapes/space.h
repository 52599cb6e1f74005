#pragma once

// The shapes that the ids of one kind of operation can name.

#include <span>

#include "cases/case.h"

namespace fpconform {

struct Space {
  // The names of the axes, for each length that a shape may have.
  std::vector<std::vector<std::string_view>> forms;
  // Roughly the elements that are generated, staged and judged. A double, since users' shapes may be absurd.
  double (*cost)(const Shape& shape);
  double most_cost;
  std::string_view limit;  // most_cost in words
  // Draws a shape, whatever it costs.
  Shape (*draw)(Random& random);
  // Changes one extent, and those that must follow it.
  void (*set_extent)(Shape& shape, size_t axis, int64_t extent) =
      [](Shape& shape, size_t axis, int64_t extent) { shape[axis] = extent; };

  // Empty if the shape has another length.
  std::span<const std::string_view> axes_of(const Shape& shape) const;
  bool holds(const Shape& shape) const { return !axes_of(shape).empty() && cost(shape) <= most_cost; }
  // "MxNxK or BxMxNxK"
  std::string forms_text() const;
};

const Space& matmul_space();
const Space& weight_only_space();
const Space& attention_space();
// Groups that share the rows, groups that each have M rows, and tokens that each go to R experts.
const Space& grouped_space();
const Space& masked_space();
const Space& routed_space();
const Space& paged_space();
const Space& matrix_space();
const Space& pointwise_space();

// Returns the case "FAMILY/AIM/SHAPE" of a generator that can fill any shape of its space.
Case shaped_case(const std::string& family, const Aim& aim, const Space& space, const Shape& shape,
                 decltype(Case::build) build, Resize resize, int parts = 1);

// Adds the generator at each of the shapes, except where the fit would make one far dearer than was meant.
void add_at_shapes(const Resize& resize, std::span<const Shape> shapes, CaseList& cases,
                   Tier least_tier = Tier::standard);

}  // namespace fpconform
