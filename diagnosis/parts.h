#pragma once

// Smaller problems that are cut from a larger one, with the outputs that belong to them.

#include <functional>
#include <optional>
#include <string>

#include "framework/limits.h"
#include "framework/problem.h"
#include "framework/signature.h"
#include "framework/verdict.h"

namespace fpconform {

// One element of an output tensor.
struct OutputPlace {
  std::string tensor;
  Shape position;

  int64_t index_in(const TensorSpec& spec) const;
};

// The wrong output that a report shows first, if it shows any.
std::optional<OutputPlace> first_wrong_place(const Verdict& verdict);

struct Part {
  Problem problem;
  Outputs outputs;                   // empty if the kernel is yet to run on it
  std::optional<OutputPlace> focus;  // an output that every cut keeps, in the part's own coordinates
  std::string piece;                 // "group 3", if it lies in such a piece
  Shape outer_shape;                 // that of `out` in the whole, or in that piece; empty until it is cut
  Shape origin;                      // where its own `out` starts in that

  // "group 3, rows 16-31, columns 0-15", or "" for the whole.
  std::string place() const;
};

int64_t extent_of(const Problem& problem, AxisKind axis);

// The elements of its inputs and outputs.
int64_t size_of(const Problem& problem);

// Nothing if the slice would lose the focus, or move the edges of scale blocks.
std::optional<Part> slice(const Part& whole, AxisKind axis, int64_t first, int64_t count);

// Halves the part around its focus until it is small enough or can be cut no more. The outputs that remain
// have the right values that they had. Nothing if no cut was made.
std::optional<Part> part_around(const Part& whole, const OutputPlace& focus,
                                const std::function<bool(const Problem&)>& is_small_enough);

// Of sums along K, the few rows and columns around the focus, with all of K, within a kernel's limits.
Part window_of(Part whole, const ShapeLimits& limits);

}  // namespace fpconform
