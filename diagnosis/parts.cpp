#include "diagnosis/parts.h"

#include <fmt/format.h>

#include <bit>
#include <numeric>

#include "operations/operation.h"

namespace fpconform {
namespace {

// Sums keep so many rows and columns, so that a pattern can show. Other operations keep this much of a row.
constexpr int64_t kLeastSide = 16;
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
  Tensor part(spec);
  const int64_t width = tensor.format().bytes();
  for (int64_t outer = 0; outer < part.size() / run; ++outer) {
    std::copy_n(tensor.bytes().begin() + (((outer * shape[dimension]) + first) * inner * width), run * width,
                part.bytes().begin() + (outer * run * width));
  }
  return part;
}

// How many positions of the axis one element of this tensor stands for: a block, or a group of heads.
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

  // Changes the shape, and any block in `part`. Returns where the tensor's own slice starts, if it has one.
  std::optional<int64_t> apply(TensorSpec& spec, size_t dimension, Problem& part) const {
    const int64_t covered = positions_of_element(whole, spec, dimension, axis);
    if (axis == AxisKind::batch) {
      if (count % covered != 0 && (first % covered) + count > covered) return std::nullopt;
    } else if (const std::string key(signature_of(whole).tensor(spec.name).block); !key.empty()) {
      // A scale for all of an axis stays that.
      if (covered == extent_of(whole, axis) && covered != 1 && spec.format == &kF32) {
        Block block = whole.block(key);
        (dimension + 1 == spec.shape.size() ? block.columns : block.rows) = count;
        part.attributes[key] = block.text();
      }
    }
    spec.shape[dimension] = ((first + count - 1) / covered) - (first / covered) + 1;
    if (first % covered != 0 && spec.shape[dimension] != 1) return std::nullopt;
    return first / covered;
  }
};

std::optional<Part> slice_around(const Part& whole, const std::optional<OutputPlace>& focus, const Cut& cut) {
  const Problem& problem = whole.problem;
  const auto fixes_axis = [&](const Tensor& input) {
    return contains(signature_of(problem).tensor(input.spec().name).fixes, cut.axis);
  };
  if (std::ranges::any_of(problem.inputs, fixes_axis)) return std::nullopt;
  Part part{{problem.op, problem.attributes, {}, problem.outputs},
            {},
            focus,
            whole.piece,
            whole.outer_shape,
            whole.origin};
  if (part.outer_shape.empty()) part.outer_shape = problem.find_output("out")->shape;
  part.origin.resize(part.outer_shape.size());
  for (TensorSpec& spec : part.problem.outputs) {
    const Output* const got = find_output(whole.outputs, spec.name);
    const std::optional<size_t> dimension = dimension_of(problem, spec, cut.axis);
    if (!dimension) {
      if (got != nullptr) part.outputs.push_back({got->tensor});
      continue;
    }
    const std::optional<int64_t> start = cut.apply(spec, *dimension, part.problem);
    if (!start) return std::nullopt;
    if (spec.name == "out") part.origin[*dimension] += *start;
    if (part.focus && part.focus->tensor == spec.name) {
      const int64_t at = part.focus->position[*dimension] -= *start;
      if (at < 0 || at >= spec.shape[*dimension]) return std::nullopt;
    }
    if (got != nullptr) part.outputs.push_back({sliced(got->tensor, spec, *dimension, *start)});
  }
  for (const Tensor& input : problem.inputs) {
    TensorSpec spec = input.spec();
    const std::optional<size_t> dimension = dimension_of(problem, spec, cut.axis);
    const std::optional<int64_t> start = dimension ? cut.apply(spec, *dimension, part.problem) : 0;
    if (!start) return std::nullopt;
    part.problem.inputs.push_back(dimension ? sliced(input, spec, *dimension, *start) : input);
  }
  return part;
}

// True if the kernel chose this tensor from the values at all positions of the axis.
bool is_chosen_from_all(const Problem& problem, const TensorSpec& spec, AxisKind axis) {
  if (!signature_of(problem).tensor(spec.name).may_be_chosen) return false;
  const std::optional<size_t> dimension = dimension_of(problem, spec, axis);
  return !dimension || spec.shape[*dimension] == 1;
}

// A part does not have the values from which such a scale was chosen, so it takes the kernel's as given.
// False if the focus is on one of them.
bool give_shared_scales(Part& part, const Problem& whole, AxisKind axis) {
  for (const TensorSpec& spec : whole.outputs) {
    if (!is_chosen_from_all(whole, spec, axis)) continue;
    if (part.focus && part.focus->tensor == spec.name) return false;
    part.problem.inputs.push_back(std::move(output(part.outputs, spec.name).tensor));
    const auto place = std::ranges::find(part.problem.outputs, spec.name, &TensorSpec::name);
    part.outputs.erase(part.outputs.begin() + (place - part.problem.outputs.begin()));
    part.problem.outputs.erase(place);
    if (const auto& [key, value] = signature_of(whole).tensor(spec.name).given_when; !key.empty())
      part.problem.attributes[std::string(key)] = value;
  }
  return true;
}

// A query's place says which keys it sees. Later queries see the same keys as the last ones of a problem that
// ends with them.
std::optional<Part> with_same_keys(Part part, const Cut& cut) {
  const auto causal = part.problem.attributes.find("causal");
  if (causal == part.problem.attributes.end()) return part;
  if (causal->second == "none")
    return part.problem.find_input("window") == nullptr ? std::optional(std::move(part)) : std::nullopt;
  const bool is_top_left = causal->second == "top-left";
  if (is_top_left && cut.first == 0) return part;
  const int64_t keys = extent_of(cut.whole, AxisKind::n);
  const int64_t seen = cut.first + cut.count + (is_top_left ? 0 : keys - extent_of(cut.whole, AxisKind::m));
  if (seen < 1 || seen > keys) return std::nullopt;
  causal->second = "bottom-right";
  return seen == keys ? std::optional(std::move(part)) : slice(part, AxisKind::n, 0, seen);
}

// Blocks and groups of heads are not divided as long as there are several.
int64_t unit_of(const Problem& problem, AxisKind axis) {
  int64_t unit = 1;
  const auto take_in = [&](const TensorSpec& spec) {
    const std::optional<size_t> dimension = dimension_of(problem, spec, axis);
    if (dimension && spec.shape[*dimension] > 1)
      unit = std::lcm(unit, positions_of_element(problem, spec, *dimension, axis));
  };
  for (const Tensor& input : problem.inputs) take_in(input.spec());
  for (const TensorSpec& spec : problem.outputs) take_in(spec);
  return unit;
}

std::optional<Part> half_around(const Part& whole, const OutputPlace& focus, AxisKind axis) {
  const int64_t extent = extent_of(whole.problem, axis);
  const int64_t unit = unit_of(whole.problem, axis);
  const int64_t half =
      unit * static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>((extent - 1) / unit)));
  if (half == 0) return std::nullopt;
  for (const Cut& cut : {Cut{whole.problem, axis, 0, half}, Cut{whole.problem, axis, half, extent - half}}) {
    std::optional<Part> part = slice_around(whole, focus, cut);
    if (!part) continue;
    if (!give_shared_scales(*part, whole.problem, axis)) return std::nullopt;
    return axis == AxisKind::m ? with_same_keys(*std::move(part), cut) : std::move(part);
  }
  return std::nullopt;
}

// The axes along which the outputs do not depend on one another, each with the extent that it keeps.
std::vector<std::pair<AxisKind, int64_t>> independent_axes(const Problem& problem) {
  using enum AxisKind;
  const Operation& operation = find_operation(problem.op);
  const bool sums_along_k = operation.signature.sums_along_k();
  // Index tensors count rows and items, so those stay. Such a problem is taken apart into its pieces.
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

std::optional<Part> piece_around(const Part& whole, const OutputPlace& focus) {
  ForEachSubproblem* const pieces = find_operation(whole.problem.op).subproblems;
  if (pieces == nullptr) return std::nullopt;
  const int64_t wanted = focus.index_in(*whole.problem.find_output(focus.tensor));
  std::optional<Part> part;
  pieces(whole.problem, [&](const Subproblem& piece) {
    const TensorSpec& own = *piece.problem.find_output(focus.tensor);
    for (int64_t first = 0, size = own.size(); first < size && !part; first += own.columns()) {
      const int64_t column = wanted - piece.index_in_whole(own, first);
      if (column < 0 || column >= own.columns()) continue;
      part = {piece.problem, piece.outputs_from(whole.outputs),
              OutputPlace{focus.tensor, coordinates(own.shape, first + column)}, piece.name};
    }
    return !part;
  });
  if (!part || whole.outer_shape.empty()) return part;
  // The columns were cut before.
  part->outer_shape = part->problem.find_output("out")->shape;
  part->origin.resize(part->outer_shape.size());
  part->outer_shape.back() = whole.outer_shape.back();
  part->origin.back() = whole.origin.back();
  return part;
}

std::optional<Part> smaller_around(const Part& whole, const OutputPlace& focus) {
  std::vector<std::pair<AxisKind, int64_t>> axes = independent_axes(whole.problem);
  const auto excess = [&](const std::pair<AxisKind, int64_t>& axis) {
    return ceil_div(extent_of(whole.problem, axis.first), axis.second);
  };
  std::erase_if(axes, [&](const auto& axis) { return excess(axis) < 2; });
  // Sums stay about square. Other operations keep whole rows, and the scales that were chosen from them.
  if (find_operation(whole.problem.op).uses_accumulator)
    std::ranges::stable_sort(axes, std::greater(), excess);
  for (const auto& [axis, least] : axes) {
    if (std::optional<Part> half = half_around(whole, focus, axis)) return half;
  }
  return piece_around(whole, focus);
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

std::string Part::place() const {
  std::vector<std::string> ranges;
  if (!piece.empty()) ranges.push_back(piece);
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

std::optional<Part> slice(const Part& whole, AxisKind axis, int64_t first, int64_t count) {
  return slice_around(whole, whole.focus, {whole.problem, axis, first, count});
}

std::optional<Part> part_around(const Part& whole, const OutputPlace& focus,
                                const std::function<bool(const Problem&)>& is_small_enough) {
  std::optional<Part> part;
  while (!is_small_enough(part ? part->problem : whole.problem)) {
    std::optional<Part> smaller =
        part ? smaller_around(*part, part->focus.value_or(focus)) : smaller_around(whole, focus);
    if (!smaller) break;
    part = std::move(smaller);
  }
  return part;
}

Part window_of(Part whole, const ShapeLimits& limits) {
  // The column, the row and the batch item.
  std::array<int64_t, 3> wrong{};
  if (const std::optional<OutputPlace> focus = std::exchange(whole.focus, std::nullopt))
    std::copy_n(focus->position.rbegin(), std::min(focus->position.size(), wrong.size()), wrong.begin());
  const auto cut = [&](AxisKind axis, int64_t at, int64_t count) {
    const int64_t first = at / count * count;
    const int64_t extent = extent_of(whole.problem, axis);
    if (count >= extent) return;
    if (std::optional<Part> part = slice(whole, axis, first, std::min(count, extent - first)))
      whole = *std::move(part);
  };
  const auto cut_rows = [&] { cut(AxisKind::m, wrong[1], std::lcm(kLeastSide, limits.m)); };
  // A cut copies the other operand, so the larger one goes first.
  const bool rows_first = extent_of(whole.problem, AxisKind::m) > extent_of(whole.problem, AxisKind::n);
  cut(AxisKind::batch, wrong[2], 1);
  if (rows_first) cut_rows();
  cut(AxisKind::n, wrong[0], std::lcm(std::lcm(kLeastSide, limits.n), limits.alignment));
  if (!rows_first) cut_rows();
  return whole;
}

}  // namespace fpconform
