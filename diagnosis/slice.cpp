#include "diagnosis/slice.h"

#include <fmt/format.h>

#include <numeric>

#include "diagnosis/numbers.h"

namespace fpconform {
namespace {

// Other operations than sums keep this much of a row: several blocks of scales, and many a vector.
constexpr int64_t kLeastLength = 1024;

const Signature& signature_of(const Problem& problem) { return find_operation(problem.op).signature; }

std::optional<size_t> dimension_of(const Problem& problem, const TensorSpec& spec, AxisKind axis) {
  return signature_of(problem).tensor(spec.name).dimension_of(axis, spec.shape.size());
}

Tensor sliced(const Tensor& tensor, const TensorSpec& spec, size_t dimension, int64_t first) {
  const Shape& shape = tensor.spec().shape;
  const int64_t inner = std::accumulate(shape.begin() + static_cast<ptrdiff_t>(dimension) + 1, shape.end(),
                                        int64_t{1}, std::multiplies<>());
  const int64_t run = spec.shape[dimension] * inner;
  Tensor slice(spec);
  const int64_t width = tensor.format().bytes();
  for (int64_t outer = 0; outer < slice.size() / run; ++outer) {
    std::copy_n(tensor.bytes().begin() + (((outer * shape[dimension]) + first) * inner * width), run * width,
                slice.bytes().begin() + (outer * run * width));
  }
  return slice;
}

// Returns how many positions of the axis one element of this tensor stands for: a block, or a group of heads.
int64_t positions_of_element(const Problem& problem, const TensorSpec& spec, size_t dimension,
                             AxisKind axis) {
  const std::string_view key = signature_of(problem).tensor(spec.name).block;
  if (axis == AxisKind::batch || key.empty()) return extent_of(problem, axis) / spec.shape[dimension];
  return dimension + 1 == spec.shape.size() ? problem.block(key).columns : problem.block(key).rows;
}

// Takes the positions from `first` on of one axis, tensor by tensor.
struct Cut {
  const Problem& whole;
  AxisKind axis;
  int64_t first;
  int64_t count;

  // Changes the shape, and any block in `slice`. Returns where the tensor's range starts, if the cut suits
  // it.
  std::optional<int64_t> apply(TensorSpec& spec, size_t dimension, Problem& slice) const {
    const int64_t covered = positions_of_element(whole, spec, dimension, axis);
    if (axis == AxisKind::batch) {
      if (count % covered != 0 && (first % covered) + count > covered) return std::nullopt;
    } else if (const std::string key(signature_of(whole).tensor(spec.name).block); !key.empty()) {
      // A scale for all of an axis stays that.
      if (covered == extent_of(whole, axis) && covered != 1 && spec.format == &kF32) {
        Block block = whole.block(key);
        (dimension + 1 == spec.shape.size() ? block.columns : block.rows) = count;
        slice.attributes[key] = block.text();
      }
    }
    spec.shape[dimension] = ((first + count - 1) / covered) - (first / covered) + 1;
    if (first % covered != 0 && spec.shape[dimension] != 1) return std::nullopt;
    return first / covered;
  }
};

std::optional<Slice> cut_around(const Slice& whole, const std::optional<OutputPlace>& focus,
                                const Cut& range) {
  const Problem& problem = whole.problem;
  const auto fixes_axis = [&](const Tensor& input) {
    return contains(signature_of(problem).tensor(input.spec().name).fixes, range.axis);
  };
  if (std::ranges::any_of(problem.inputs, fixes_axis)) return std::nullopt;
  Slice slice{{problem.op, problem.attributes, {}, problem.outputs},
              {},
              focus,
              whole.group,
              whole.outer_shape,
              whole.origin};
  if (slice.outer_shape.empty()) slice.outer_shape = problem.find_output("out")->shape;
  slice.origin.resize(slice.outer_shape.size());
  for (TensorSpec& spec : slice.problem.outputs) {
    const Output* const got = find_output(whole.outputs, spec.name);
    const std::optional<size_t> dimension = dimension_of(problem, spec, range.axis);
    if (!dimension) {
      if (got != nullptr) slice.outputs.push_back({got->tensor});
      continue;
    }
    const std::optional<int64_t> start = range.apply(spec, *dimension, slice.problem);
    if (!start) return std::nullopt;
    if (spec.name == "out") slice.origin[*dimension] += *start;
    if (slice.focus && slice.focus->tensor == spec.name) {
      const int64_t at = slice.focus->position[*dimension] -= *start;
      if (at < 0 || at >= spec.shape[*dimension]) return std::nullopt;
    }
    if (got != nullptr) slice.outputs.push_back({sliced(got->tensor, spec, *dimension, *start)});
  }
  for (const Tensor& input : problem.inputs) {
    TensorSpec spec = input.spec();
    const std::optional<size_t> dimension = dimension_of(problem, spec, range.axis);
    const std::optional<int64_t> start = dimension ? range.apply(spec, *dimension, slice.problem) : 0;
    if (!start) return std::nullopt;
    slice.problem.inputs.push_back(dimension ? sliced(input, spec, *dimension, *start) : input);
  }
  return slice;
}

// Returns true if the kernel chose this tensor from the values at all positions of the axis.
bool is_chosen_from_all(const Problem& problem, const TensorSpec& spec, AxisKind axis) {
  if (!signature_of(problem).tensor(spec.name).may_be_chosen) return false;
  const std::optional<size_t> dimension = dimension_of(problem, spec, axis);
  return !dimension || spec.shape[*dimension] == 1;
}

// A slice does not have the values from which such a scale was chosen, so it takes the kernel's as given.
// Returns false if the focus is on one of them.
bool give_shared_scales(Slice& slice, const Problem& whole, AxisKind axis) {
  for (const TensorSpec& spec : whole.outputs) {
    if (!is_chosen_from_all(whole, spec, axis)) continue;
    if (slice.focus && slice.focus->tensor == spec.name) return false;
    slice.problem.inputs.push_back(std::move(output(slice.outputs, spec.name).tensor));
    const auto place = std::ranges::find(slice.problem.outputs, spec.name, &TensorSpec::name);
    slice.outputs.erase(slice.outputs.begin() + (place - slice.problem.outputs.begin()));
    slice.problem.outputs.erase(place);
    if (const auto& [key, value] = signature_of(whole).tensor(spec.name).given_when; !key.empty())
      slice.problem.attributes[std::string(key)] = value;
  }
  return true;
}

// A query's place says which keys it sees. Later queries see the same keys as the last ones of a problem that
// ends with them.
std::optional<Slice> with_same_keys(Slice slice, const Cut& range) {
  const auto causal = slice.problem.attributes.find("causal");
  if (causal == slice.problem.attributes.end()) return slice;
  if (causal->second == "none")
    return slice.problem.find_input("window") == nullptr ? std::optional(std::move(slice)) : std::nullopt;
  const bool is_top_left = causal->second == "top-left";
  if (is_top_left && range.first == 0) return slice;
  const int64_t keys = extent_of(range.whole, AxisKind::n);
  const int64_t seen =
      range.first + range.count + (is_top_left ? 0 : keys - extent_of(range.whole, AxisKind::m));
  if (seen < 1 || seen > keys) return std::nullopt;
  causal->second = "bottom-right";
  return seen == keys ? std::optional(std::move(slice)) : cut(slice, AxisKind::n, 0, seen);
}

// Returns the length of the blocks or groups of heads along an axis, which no cut divides if there are
// several.
int64_t indivisible_length(const Problem& problem, AxisKind axis) {
  int64_t length = 1;
  const auto take_in = [&](const TensorSpec& spec) {
    const std::optional<size_t> dimension = dimension_of(problem, spec, axis);
    if (dimension && spec.shape[*dimension] > 1)
      length = std::lcm(length, positions_of_element(problem, spec, *dimension, axis));
  };
  for (const Tensor& input : problem.inputs) take_in(input.spec());
  for (const TensorSpec& spec : problem.outputs) take_in(spec);
  return length;
}

// Returns the cut that keeps the tile of this length in which the focus lies.
Cut tile_around(const Problem& problem, const std::optional<OutputPlace>& focus, AxisLength tile) {
  int64_t first = 0;
  if (focus) {
    const TensorSpec& spec = *problem.find_output(focus->tensor);
    if (const std::optional<size_t> dimension = dimension_of(problem, spec, tile.axis))
      first = focus->position[*dimension] * positions_of_element(problem, spec, *dimension, tile.axis);
  }
  first -= first % tile.length;
  return {problem, tile.axis, first, std::min(tile.length, extent_of(problem, tile.axis) - first)};
}

std::optional<Slice> half_around(const Slice& whole, const OutputPlace& focus, AxisKind axis) {
  const int64_t multiple = indivisible_length(whole.problem, axis);
  const int64_t half = multiple * power_of_two_up_to((extent_of(whole.problem, axis) - 1) / multiple);
  if (half == 0) return std::nullopt;
  const Cut range = tile_around(whole.problem, focus, {axis, half});
  std::optional<Slice> slice = cut_around(whole, focus, range);
  if (!slice || !give_shared_scales(*slice, whole.problem, axis)) return std::nullopt;
  return axis == AxisKind::m ? with_same_keys(*std::move(slice), range) : std::move(slice);
}

// Returns the number of tiles along an axis.
int64_t tiles_along(const Problem& problem, AxisLength tile) {
  return ceil_div(extent_of(problem, tile.axis), tile.length);
}

// Returns the axes along which the outputs do not depend on one another, each with the extent that it keeps.
std::vector<AxisLength> independent_axes(const Problem& problem) {
  using enum AxisKind;
  const Operation& operation = find_operation(problem.op);
  const bool sums_along_k = operation.signature.sums_along_k();
  // Index tensors count rows and items, so those stay. Such a problem is taken apart into its subproblems.
  if (operation.subproblems != nullptr && sums_along_k) return {{n, kLeastSide}};
  if (operation.subproblems != nullptr) return {};
  if (sums_along_k) return {{batch, 1}, {m, kLeastSide}, {n, kLeastSide}};
  if (operation.uses_accumulator) return {{batch, 1}, {m, kLeastSide}};
  // A norm has a weight for each position of a row, and each of its outputs depends on all of them.
  const bool is_norm = std::ranges::any_of(operation.signature.tensors, [](const TensorRole& role) {
    return role.purpose == Purpose::parameter && role.has_axis(k);
  });
  if (is_norm) return {{batch, 1}, {m, 1}};
  return {{batch, 1}, {m, 1}, {k, kLeastLength}};
}

std::optional<Slice> subproblem_around(const Slice& whole, const OutputPlace& focus) {
  const int64_t wanted = focus.index_in(*whole.problem.find_output(focus.tensor));
  std::optional<Slice> slice;
  for_each_subproblem(whole.problem, [&](const Subproblem& each) {
    const TensorSpec& spec = *each.problem.find_output(focus.tensor);
    for (int64_t first = 0, size = spec.size(); first < size && !slice; first += spec.columns()) {
      const int64_t column = wanted - each.index_in_whole(spec, first);
      if (column < 0 || column >= spec.columns()) continue;
      slice.emplace(slice_of(each, whole.outputs)).focus = {focus.tensor,
                                                            coordinates(spec.shape, first + column)};
    }
    return !slice;
  });
  if (!slice || whole.outer_shape.empty()) return slice;
  // The columns were cut before.
  slice->outer_shape = slice->problem.find_output("out")->shape;
  slice->origin.resize(slice->outer_shape.size());
  slice->outer_shape.back() = whole.outer_shape.back();
  slice->origin.back() = whole.origin.back();
  return slice;
}

std::optional<Slice> smaller_around(const Slice& whole, const OutputPlace& focus) {
  std::vector<AxisLength> axes = independent_axes(whole.problem);
  const auto tiles = [&](AxisLength least) { return tiles_along(whole.problem, least); };
  std::erase_if(axes, [&](AxisLength least) { return tiles(least) < 2; });
  // Sums stay about square. Other operations keep whole rows, and the scales that were chosen from them.
  if (find_operation(whole.problem.op).uses_accumulator)
    std::ranges::stable_sort(axes, std::greater(), tiles);
  for (const auto& [axis, least] : axes) {
    if (std::optional<Slice> half = half_around(whole, focus, axis)) return half;
  }
  return subproblem_around(whole, focus);
}

}  // namespace

int64_t OutputPlace::index_in(const TensorSpec& spec) const {
  int64_t index = 0;
  for (size_t axis = 0; axis < spec.shape.size(); ++axis) index = (index * spec.shape[axis]) + position[axis];
  return index;
}

std::optional<OutputPlace> first_wrong_place(const Verdict& verdict) {
  if (verdict.mismatches.empty()) return std::nullopt;
  const Element& wrong = verdict.mismatches.front().got;
  return OutputPlace{wrong.name.substr(0, wrong.name.find('[')), position_of(wrong)};
}

std::string Slice::place() const {
  std::vector<std::string> ranges;
  if (!group.empty()) ranges.push_back(group);
  const Shape& shape = problem.find_output("out")->shape;
  const bool has_heads = signature_of(problem).tensor("out").axes.front().name == "H";
  const std::array names{"column", "row", has_heads ? "head" : "batch item"};
  for (size_t axis = 0; axis < outer_shape.size(); ++axis) {
    if (shape[axis] == outer_shape[axis]) continue;
    const char* const name = names[std::min(shape.size() - 1 - axis, names.size() - 1)];
    ranges.push_back(shape[axis] == 1
                         ? fmt::format("{} {}", name, origin[axis])
                         : fmt::format("{}s {}-{}", name, origin[axis], origin[axis] + shape[axis] - 1));
  }
  return join(ranges, ", ");
}

int64_t extent_of(const Problem& problem, AxisKind axis) {
  int64_t extent = 1;
  for (const Tensor& input : problem.inputs) {
    if (const std::optional<size_t> dimension = dimension_of(problem, input.spec(), axis))
      extent = std::max(extent, input.spec().shape[*dimension]);
  }
  return extent;
}

int64_t size_of(const Problem& problem) {
  int64_t size = 0;
  for (const Tensor& input : problem.inputs) size += input.size();
  for (const TensorSpec& output : problem.outputs) size += output.size();
  return size;
}

void for_each_subproblem(const Problem& problem, const SubproblemVisit& visit) {
  if (ForEachSubproblem* const subproblems = find_operation(problem.op).subproblems)
    subproblems(problem, visit);
}

Slice slice_of(const Subproblem& subproblem, const Outputs& whole) {
  return {.problem = subproblem.problem, .outputs = subproblem.outputs_from(whole), .group = subproblem.name};
}

std::optional<Slice> cut(const Slice& whole, AxisKind axis, int64_t first, int64_t count) {
  return cut_around(whole, whole.focus, {whole.problem, axis, first, count});
}

std::optional<Slice> zoom_in(const Slice& whole, const OutputPlace& focus,
                             const std::function<bool(const Problem&)>& is_small_enough) {
  std::optional<Slice> slice;
  while (!is_small_enough(slice ? slice->problem : whole.problem)) {
    std::optional<Slice> smaller =
        slice ? smaller_around(*slice, slice->focus.value_or(focus)) : smaller_around(whole, focus);
    if (!smaller) break;
    slice = std::move(smaller);
  }
  return slice;
}

Slice crop(Slice whole, std::vector<AxisLength> tile) {
  // Each cut copies what it keeps, so the one that keeps the least goes first.
  std::ranges::stable_sort(tile, std::greater(),
                           [&](AxisLength each) { return tiles_along(whole.problem, each); });
  for (const AxisLength each : tile) {
    if (tiles_along(whole.problem, each) < 2) continue;
    if (std::optional<Slice> slice =
            cut_around(whole, whole.focus, tile_around(whole.problem, whole.focus, each)))
      whole = *std::move(slice);
  }
  return whole;
}

}  // namespace fpconform
