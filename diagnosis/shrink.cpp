#include "diagnosis/shrink.h"

#include <bit>
#include <numeric>

#include "operations/operation.h"

namespace fpconform {
namespace {

constexpr int kMostTrials = 300;
// Of the problems that are tried, together. A fault that needs a large one gains little from shrinking.
constexpr int64_t kMostElementsTried = 1 << 24;

const Signature& signature_of(const Problem& problem) { return find_operation(problem.op).signature; }

std::optional<size_t> dimension_of(const Problem& problem, const TensorSpec& spec, AxisKind axis) {
  return signature_of(problem).tensor(spec.name).dimension_of(axis, spec.shape.size());
}

int64_t extent_of(const Problem& problem, AxisKind axis) {
  int64_t extent = 1;
  for (const Tensor& input : problem.inputs) {
    if (const std::optional<size_t> dimension = dimension_of(problem, input.spec(), axis))
      extent = std::max(extent, input.spec().shape[*dimension]);
  }
  return extent;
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

// Nothing if the slice would move the edges of scale blocks.
std::optional<Problem> slice(const Problem& problem, AxisKind axis, int64_t first, int64_t count) {
  const auto fixes_axis = [&](const Tensor& input) {
    return contains(signature_of(problem).tensor(input.spec().name).fixes, axis);
  };
  if (std::ranges::any_of(problem.inputs, fixes_axis)) return std::nullopt;
  Problem part{problem.op, problem.attributes, {}, problem.outputs};
  bool valid = true;
  // Changes the shape, and returns where the tensor's own slice starts.
  const auto cut = [&](TensorSpec& spec, size_t dimension) {
    // Heads may share a tensor in groups.
    int64_t covered = extent_of(problem, axis) / spec.shape[dimension];
    if (axis == AxisKind::batch) {
      valid = valid && (count % covered == 0 || (first % covered) + count <= covered);
    } else if (const std::string key(signature_of(problem).tensor(spec.name).block); !key.empty()) {
      Block block = problem.block(key);
      int64_t& extent = dimension + 1 == spec.shape.size() ? block.columns : block.rows;
      covered = extent;
      // A scale for all of an axis stays that.
      if (extent == extent_of(problem, axis) && extent != 1 && spec.format == &kF32) extent = count;
      part.attributes[key] = block.text();
    }
    spec.shape[dimension] = ((first + count - 1) / covered) - (first / covered) + 1;
    valid = valid && (first % covered == 0 || spec.shape[dimension] == 1);
    return first / covered;
  };
  for (const Tensor& input : problem.inputs) {
    TensorSpec spec = input.spec();
    if (const std::optional<size_t> dimension = dimension_of(problem, spec, axis)) {
      const int64_t start = cut(spec, *dimension);
      part.inputs.push_back(sliced(input, spec, *dimension, start));
    } else {
      part.inputs.push_back(input);
    }
  }
  for (TensorSpec& spec : part.outputs) {
    if (const std::optional<size_t> dimension = dimension_of(problem, spec, axis)) cut(spec, *dimension);
  }
  return valid ? std::optional(std::move(part)) : std::nullopt;
}

// With zero points, an element of 0 is a term like any other.
bool can_drop_terms(const Problem& problem) {
  const Signature& signature = signature_of(problem);
  return signature.sums_along_k() && std::ranges::none_of(problem.inputs, [&](const Tensor& input) {
           return signature.tensor(input.spec().name).purpose == Purpose::zero_point;
         });
}

// Nothing if those K positions are zero already.
std::optional<Problem> without_terms(Problem problem, int64_t first, int64_t count) {
  bool changed = false;
  for (Tensor& input : problem.inputs) {
    if (signature_of(problem).tensor(input.spec().name).purpose != Purpose::operand) continue;
    const int64_t depth = input.spec().columns();
    for (int64_t i = 0; i < input.size(); ++i) {
      if (i % depth < first || i % depth >= first + count || input.code(i) == 0) continue;
      input.set_code(i, 0);
      changed = true;
    }
  }
  return changed ? std::optional(std::move(problem)) : std::nullopt;
}

class Shrinker {
 public:
  Shrinker(Problem problem, const ShapeLimits& limits, const std::function<bool(const Problem&)>& still_fails)
      : problem_(std::move(problem)), limits_(limits), still_fails_(still_fails) {}

  Problem run() && {
    cut_every_axis();
    if (!can_drop_terms(problem_)) return std::move(problem_);
    const int64_t depth = extent_of(problem_, AxisKind::k);
    for (auto count = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(depth))) / 2; count >= 1;
         count /= 2) {
      for (int64_t first = 0; first < depth && !is_spent(); first += count)
        keep(without_terms(problem_, first, count));
    }
    trials_ = 0;
    cut_every_axis();
    return std::move(problem_);
  }

 private:
  bool is_spent() const { return trials_ >= kMostTrials || elements_tried_ > kMostElementsTried; }

  bool keep(std::optional<Problem> smaller) {
    if (!smaller || is_spent()) return false;
    ++trials_;
    elements_tried_ += size_of(*smaller);
    if (!still_fails_(*smaller)) return false;
    problem_ = *std::move(smaller);
    return true;
  }

  void cut_every_axis() {
    // What suits FP4 suits any element.
    for (const AxisKind axis : {AxisKind::batch, AxisKind::m, AxisKind::n, AxisKind::k})
      cut(axis, limits_.multiple(signature_of(problem_), axis, kE2m1));
  }

  void cut(AxisKind axis, int64_t unit) {
    for (auto step = unit * static_cast<int64_t>(
                                std::bit_floor(static_cast<uint64_t>(extent_of(problem_, axis) / unit)));
         step >= unit; step /= 2) {
      const int64_t extent = extent_of(problem_, axis);
      if (step >= extent || is_spent()) continue;
      // The head or the tail of this size, or what is left without one of them.
      if (keep(slice(problem_, axis, 0, step)) || keep(slice(problem_, axis, step, extent - step)) ||
          extent == 2 * step)
        continue;
      keep(slice(problem_, axis, 0, extent - step));
    }
  }

  Problem problem_;
  const ShapeLimits& limits_;
  const std::function<bool(const Problem&)>& still_fails_;
  int trials_ = 0;
  int64_t elements_tried_ = 0;
};

}  // namespace

Problem shrink(Problem problem, const ShapeLimits& limits,
               const std::function<bool(const Problem&)>& still_fails) {
  return Shrinker(std::move(problem), limits, still_fails).run();
}

Problem window_of(const Problem& problem, const Verdict& verdict, const ShapeLimits& limits, int64_t side) {
  // The column, the row and the batch item.
  std::array<int64_t, 3> wrong{};
  if (!verdict.mismatches.empty()) {
    const Shape position = position_of(verdict.mismatches.front().got);
    std::copy_n(position.rbegin(), std::min(position.size(), wrong.size()), wrong.begin());
  }
  std::optional<Problem> window;
  const auto cut = [&](AxisKind axis, int64_t at, int64_t count) {
    const Problem& whole = window ? *window : problem;
    const int64_t first = at / count * count;
    if (count >= extent_of(whole, axis)) return;
    if (std::optional<Problem> part =
            slice(whole, axis, first, std::min(count, extent_of(whole, axis) - first)))
      window = std::move(part);
  };
  const auto cut_rows = [&] { cut(AxisKind::m, wrong[1], std::lcm(side, limits.m)); };
  // A cut copies the other operand, so the larger one goes first.
  const bool rows_first = extent_of(problem, AxisKind::m) > extent_of(problem, AxisKind::n);
  cut(AxisKind::batch, wrong[2], 1);
  if (rows_first) cut_rows();
  cut(AxisKind::n, wrong[0], std::lcm(std::lcm(side, limits.n), limits.alignment));
  if (!rows_first) cut_rows();
  return window ? *std::move(window) : Problem(problem);
}

std::optional<Problem> rows_around(const Problem& problem, const Verdict& verdict, int64_t count) {
  const Signature& signature = signature_of(problem);
  const int64_t rows = extent_of(problem, AxisKind::m);
  if (verdict.mismatches.empty() || problem.find_output("tensor_scale") != nullptr) return std::nullopt;
  const Element& wrong = verdict.mismatches.front().got;
  const TensorRole& role = signature.tensor(wrong.name.substr(0, wrong.name.find('[')));
  const Shape position = position_of(wrong);
  const std::optional<size_t> dimension = role.dimension_of(AxisKind::m, position.size());
  if (!dimension) return std::nullopt;
  // A scale that the kernel chooses depends on its whole block.
  const std::string_view block =
      problem.find_output("scale") == nullptr ? "" : signature.tensor("scale").block;
  const int64_t together = block.empty() ? 1
                                         : std::max(problem.block(block).rows,
                                                    signature.tensor("out").dimension_of(AxisKind::m, 2) == 1
                                                        ? problem.block(block).columns
                                                        : 1);
  const int64_t row = position[*dimension] * (role.block.empty() ? 1 : together);
  count = round_up(count, together);
  const int64_t end = std::min(rows, (row / count * count) + count);
  // Under a causal mask, a query's place says which keys it sees.
  const auto causal = problem.attributes.find("causal");
  const bool keeps_place = causal != problem.attributes.end() && causal->second != "none";
  const int64_t first = keeps_place ? 0 : row / count * count;
  if (2 * (end - first) > rows) return std::nullopt;
  std::optional<Problem> part = slice(problem, AxisKind::m, first, end - first);
  if (!part || !keeps_place || causal->second == "top-left") return part;
  const int64_t keys = extent_of(problem, AxisKind::n) - rows + end;
  return keys > 0 ? slice(*part, AxisKind::n, 0, keys) : std::nullopt;
}

int64_t size_of(const Problem& problem) {
  int64_t size = 0;
  for (const Tensor& input : problem.inputs) size += input.size();
  for (const TensorSpec& output : problem.outputs) size += output.size();
  return size;
}

int64_t live_terms(const Problem& problem) {
  if (!can_drop_terms(problem)) return 0;
  const int64_t depth = extent_of(problem, AxisKind::k);
  std::vector<bool> is_live(static_cast<size_t>(depth), true);
  for (const Tensor* each : signature_of(problem).operands_of(problem)) {
    const Tensor& operand = *each;
    for (int64_t k = 0; k < depth; ++k) {
      int64_t i = k;
      while (i < operand.size() && operand.value(i) == 0) i += depth;
      if (i >= operand.size()) is_live[static_cast<size_t>(k)] = false;
    }
  }
  return std::ranges::count(is_live, true);
}

}  // namespace fpconform
