#include "diagnosis/shrink.h"

#include <bit>
#include <cmath>

#include "operations/operation.h"

namespace fpconform {
namespace {

// Each trial launches the kernel, whose own work is not known.
constexpr double kWorkOfTrial = 1e6;
constexpr double kWorkOfLaunchedElement = 20;

// With zero points, an element of 0 is a term like any other.
bool can_drop_terms(const Problem& problem) {
  const Signature& signature = find_operation(problem.op).signature;
  return signature.sums_along_k() && std::ranges::none_of(problem.inputs, [&](const Tensor& input) {
           return signature.tensor(input.spec().name).purpose == Purpose::zero_point;
         });
}

// Nothing if those K positions are zero already.
std::optional<Part> without_terms(Part part, int64_t first, int64_t count) {
  Problem& problem = part.problem;
  bool changed = false;
  for (Tensor& input : problem.inputs) {
    if (find_operation(problem.op).signature.tensor(input.spec().name).purpose != Purpose::operand) continue;
    const int64_t depth = input.spec().columns();
    for (int64_t i = 0; i < input.size(); ++i) {
      if (i % depth < first || i % depth >= first + count || input.code(i) == 0) continue;
      input.set_code(i, 0);
      changed = true;
    }
  }
  return changed ? std::optional(std::move(part)) : std::nullopt;
}

class Shrinker {
 public:
  Shrinker(Part part, const ShapeLimits& limits, Budget& budget,
           const std::function<bool(const Part&)>& still_fails)
      : part_(std::move(part)), limits_(limits), budget_(budget), still_fails_(still_fails) {}

  Part run() && {
    cut_every_axis();
    if (!can_drop_terms(part_.problem)) return std::move(part_);
    drop_terms();
    cut_every_axis();
    return std::move(part_);
  }

 private:
  bool keep(std::optional<Part> smaller) {
    if (!smaller) return false;
    const auto elements = static_cast<double>(size_of(smaller->problem));
    if (!budget_.spend(kWorkOfTrial + (kWorkOfLaunchedElement * elements)) || !still_fails_(*smaller))
      return false;
    part_ = *std::move(smaller);
    return true;
  }

  void drop_terms() {
    // The rest is for the cuts that dropping terms allows.
    const Budget::Share share(budget_, 0.75);
    const int64_t depth = extent_of(part_.problem, AxisKind::k);
    for (auto count = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(depth))) / 2; count >= 1;
         count /= 2) {
      for (int64_t first = 0; first < depth && !budget_.is_closed(); first += count)
        keep(without_terms(part_, first, count));
    }
  }

  void cut_every_axis() {
    // What suits FP4 suits any element.
    for (const AxisKind axis : {AxisKind::batch, AxisKind::m, AxisKind::n, AxisKind::k})
      cut(axis, limits_.multiple(find_operation(part_.problem.op).signature, axis, kE2m1));
  }

  void cut(AxisKind axis, int64_t unit) {
    const auto units = static_cast<uint64_t>(extent_of(part_.problem, axis) / unit);
    for (auto step = unit * static_cast<int64_t>(std::bit_floor(units)); step >= unit; step /= 2) {
      const int64_t extent = extent_of(part_.problem, axis);
      if (step >= extent || budget_.is_closed()) continue;
      // The head or the tail of this size, or what is left without one of them.
      if (keep(slice(part_, axis, 0, step)) || keep(slice(part_, axis, step, extent - step)) ||
          extent == 2 * step)
        continue;
      keep(slice(part_, axis, 0, extent - step));
    }
  }

  Part part_;
  const ShapeLimits& limits_;
  Budget& budget_;
  const std::function<bool(const Part&)>& still_fails_;
};

}  // namespace

Part shrink(Part part, const ShapeLimits& limits, Budget& budget,
            const std::function<bool(const Part&)>& still_fails) {
  return Shrinker(std::move(part), limits, budget, still_fails).run();
}

bool OutputError::is_like(const OutputError& other) const {
  // The roundings of the two outputs differ, and so may the terms that the fault acts on.
  const auto is_near = [](double left, double right) { return std::fabs((left / right) - 1) <= 0.25; };
  if (got == other.got || (std::isnan(got) && std::isnan(other.got))) return true;
  return is_near(got - exact, other.got - other.exact) ||
         is_near((got / exact) - 1, (other.got / other.exact) - 1);
}

std::optional<OutputError> error_at(const OutputPlace& place, const Problem& problem, const Outputs& outputs,
                                    const Declaration& declaration) {
  const std::vector<Expectation> expected = expectations(problem, outputs, declaration, place.tensor);
  const Output& own = output(outputs, place.tensor);
  const int64_t index = place.index_in(own.tensor.spec());
  const bool is_known = index < std::ssize(expected);
  if (is_known && expected[index].set.contains(own.tensor.format(), own.tensor.code(index)))
    return std::nullopt;
  const bool is_valid = own.tensor.format().is_valid(own.tensor.code(index));
  return OutputError{is_valid ? own.tensor.value(index) : kNan, is_known ? expected[index].exact : kNan};
}

int64_t live_terms(const Problem& problem) {
  if (!can_drop_terms(problem)) return 0;
  const int64_t depth = extent_of(problem, AxisKind::k);
  std::vector<bool> is_live(static_cast<size_t>(depth), true);
  for (const Tensor* each : find_operation(problem.op).signature.operands_of(problem)) {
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
