#pragma once

// Cuts smaller problems out of a larger one. Large outputs are explained from such slices, and a reproducer
// is one.

#include <functional>
#include <optional>
#include <string>

#include "operations/operation.h"

namespace fpconform {

// One element of an output tensor.
struct OutputPlace {
  std::string tensor;
  Shape position;

  int64_t index_in(const TensorSpec& spec) const;
};

// Returns the wrong output that a report shows first, if it shows any.
std::optional<OutputPlace> first_wrong_place(const Verdict& verdict);

// A problem or a subproblem of it, with the outputs that belong to it and its place in the whole.
struct Slice {
  Problem problem;
  Outputs outputs;                   // It is empty if the kernel is yet to run on the slice.
  std::optional<OutputPlace> focus;  // Every cut keeps this output. It is in the slice's coordinates.
  std::string group;                 // It names the operation's Subproblem that holds the slice, if any.
  Shape outer_shape;                 // `out` has this shape in the whole or the group. A cut sets it.
  Shape origin;                      // The slice's `out` starts here within that shape.

  // Returns a text such as "group 3, rows 16-31, columns 0-15", or "" for the whole.
  std::string place() const;
};

// Sums are cut to no fewer rows and columns than this, the tile of a matrix instruction, so that a pattern
// within a tile can show.
inline constexpr int64_t kLeastSide = 16;

struct AxisLength {
  AxisKind axis;
  int64_t length;
};

int64_t extent_of(const Problem& problem, AxisKind axis);

// Returns the number of elements in the inputs and the outputs.
int64_t size_of(const Problem& problem);

// Visits the groups or sequences of which the problem consists. Most operations have none.
void for_each_subproblem(const Problem& problem, const SubproblemVisit& visit);
Slice slice_of(const Subproblem& subproblem, const Outputs& whole);

// Keeps `count` positions of one axis. Returns nothing if that would lose the focus, or move the edges of
// scale blocks. The two functions below are built on it.
std::optional<Slice> cut(const Slice& whole, AxisKind axis, int64_t first, int64_t count);

// Keeps the tile of these lengths that holds the focus, or the first tile if there is no focus.
Slice crop(Slice whole, std::vector<AxisLength> tile);

// Halves the slice around `focus` until it is small enough or can be cut no more. The outputs that remain
// have the right values that they had. Returns nothing if no cut was made.
std::optional<Slice> zoom_in(const Slice& whole, const OutputPlace& focus,
                             const std::function<bool(const Problem&)>& is_small_enough);

}  // namespace fpconform
