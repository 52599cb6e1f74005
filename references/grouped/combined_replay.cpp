#include "references/grouped/combined_replay.h"

#include <cmath>
#include <deque>
#include <map>

#include "framework/keys/matmul.h"
#include "references/grouped/grouped.h"
#include "references/matmul/activation_sums.h"
#include "references/matmul/float_sums.h"
#include "references/matmul/matmul.h"
#include "references/matmul/operand_roundings.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// Where the row of one token and slot is computed.
struct RoutedRow {
  int64_t matmul = -1;  // it stays negative for a slot without an expert
  int64_t row = 0;
  double weight = 1;
};

// The matmul of each expert, in every way in which a kernel may round its operands.
struct Routing {
  Routing(const Problem& whole, const Problem& apart, const Declaration& declared)
      : problem(whole),
        declaration(for_operands_of(whole, declared)),
        slots(static_cast<size_t>(whole.input("experts").size())),
        slots_per_row(slots_in_a_row(whole)) {
    const Tensor* const weights = whole.find_input("routing_weights");
    for_each_group(apart, [&](const Subproblem& part) {
      const TensorSpec& out = part.problem.outputs.front();
      for (int64_t row = 0; row < out.rows(); ++row) {
        const int64_t slot = part.index_in_whole(out, row * out.columns()) / out.columns();
        if (whole.input("experts").value(slot) < 0) return true;
        slots[slot] = {std::ssize(matmuls), row, weights == nullptr ? 1 : weights->value(slot)};
      }
      matmuls.push_back(replays_of(part.problem));
      ways = std::max(ways, matmuls.back().size());
      return true;
    });
  }

  std::vector<ReplayableMatrices> replays_of(const Problem& expert) {
    if (declaration.matmul->activations.apply_to(expert))
      return references.emplace_back(sums_of_quantized_activations(expert, declaration)).replays();
    std::vector<ReplayableMatrices> replays;
    for (Problem& way : ways_to_round(expert, expert, declaration)) {
      references.push_back(float_sums(rounded.emplace_back(std::move(way)), declaration, SumMethod::dense));
      replays.push_back(references.back().replays().front());
    }
    return replays;
  }

  const Problem& problem;
  Declaration declaration;
  std::vector<RoutedRow> slots;
  int64_t slots_per_row;
  // These two keep alive what the replays refer to.
  std::deque<Problem> rounded;
  std::vector<OutputReference> references;
  std::vector<std::vector<ReplayableMatrices>> matmuls;
  size_t ways = 0;
};

// What one expert adds to a region of the output.
struct ExpertShare {
  Region region;                // in the expert's own matmul
  std::vector<size_t> targets;  // for each of its rows, the row of the output's region
  std::vector<double> weights;

  // Calls `visit` with the places of each output in the two regions, and with its weight.
  template <class Visit>
  void for_each_output(Visit visit) const {
    const size_t width = region.columns.size();
    for (size_t i = 0; i < targets.size(); ++i) {
      for (size_t j = 0; j < width; ++j) visit((i * width) + j, (targets[i] * width) + j, weights[i]);
    }
  }
};

std::map<int64_t, ExpertShare> shares_of(const Routing& routing, const Region& region) {
  std::map<int64_t, ExpertShare> shares;
  for (size_t i = 0; i < region.rows.size(); ++i) {
    for (const RoutedRow& slot :
         std::span(routing.slots).subspan(region.rows[i] * routing.slots_per_row, routing.slots_per_row)) {
      if (slot.matmul < 0) continue;
      ExpertShare& share = shares[slot.matmul];
      if (share.targets.empty()) share.region.columns = region.columns;
      share.region.rows.push_back(slot.row);
      share.targets.push_back(i);
      share.weights.push_back(slot.weight);
    }
  }
  return shares;
}

// Adds up the experts' truths. The roundings between a matmul and the output are few, so they get their
// proven bound, as slack.
class WeighedTruths {
 public:
  WeighedTruths(const Routing& routing, size_t outputs)
      : narrow_(format_of_expert_rows(routing.problem.out_encoding())),
        joined_(*routing.declaration.matmul->split_sums),
        is_summed_(routing.slots_per_row > 1),
        // Where there is nothing to add, the product's rounding is that of the output.
        rounds_products_(routing.problem.find_input("routing_weights") != nullptr &&
                         (is_summed_ || !is_nearest(routing.problem.out_encoding().rounding))),
        joining_error_(is_summed_ ? rounding_error(static_cast<int>(routing.slots_per_row), joined_) : 0),
        truths_(outputs) {}

  void add(size_t output, const Truth& row, double weight) {
    Truth& sum = truths_[output];
    const double size = std::fabs(row.exact);
    const double weight_error = std::fabs(round_to(weight, narrow_) - weight);
    const double most_weight = std::fabs(weight) + weight_error;
    const double row_error = row.slack + half_place(size + row.slack);
    const double most_product = most_weight * (size + row_error);
    sum.exact += weight * row.exact;
    sum.norm += weight * weight * row.norm * row.norm;
    sum.slack += (most_weight * row_error) + (weight_error * size) + (joining_error_ * most_product) +
                 (rounds_products_ ? half_place(most_product) : 0);
    const double largest = std::min(max_value(narrow_), max_value(joined_));
    sum.may_overflow = sum.may_overflow || row.may_overflow || 2 * std::max(size, most_product) > largest;
  }

  std::vector<Truth> finish() && {
    for (Truth& truth : truths_) {
      const double squares = truth.norm;
      truth.proportion_key = squares > 0 && std::isfinite(squares) ? truth.exact * truth.exact / squares : 0;
      truth.norm = std::sqrt(squares + (is_summed_ ? truth.exact * truth.exact : 0));
    }
    return std::move(truths_);
  }

 private:
  // Returns the largest error of rounding a value of this size to the format of the rows.
  double half_place(double size) const {
    if (size == 0 || !std::isfinite(size)) return size;
    return power_of_two(std::max(leading_bit(size), narrow_.min_exponent()) - narrow_.fraction_bits - 1);
  }

  const Format& narrow_;
  const Format& joined_;
  bool is_summed_;
  bool rounds_products_;
  double joining_error_;
  std::vector<Truth> truths_;  // their norms are squared until the end
};

using ExpertMatmuls = std::vector<std::unique_ptr<Replayable>>;

class CombinedReplayer final : public Replayer {
 public:
  CombinedReplayer(const Routing& routing, const ExpertMatmuls& matmuls, const Region& region) {
    WeighedTruths sums(routing, region.size());
    for (auto& [matmul, share] : shares_of(routing, region)) {
      std::unique_ptr<Replayer> replayer = matmuls[matmul]->replayer(share.region);
      share.for_each_output(
          [&](size_t from, size_t to, double weight) { sums.add(to, replayer->truths[from], weight); });
      last_place = std::max(last_place, replayer->last_place);
      unseen = std::max(unseen, replayer->unseen);
      experts_.emplace_back(std::move(share), std::move(replayer));
    }
    truths = std::move(sums).finish();
  }

  ReplayErrors replay(int number) const override {
    ReplayErrors errors(truths.size(), ReplayErrors::kSegments);
    for (const auto& expert : experts_) {
      const ReplayErrors of_expert = expert.second->replay(number);
      const auto add = [&](std::span<const double> terms, std::span<double> sums) {
        expert.first.for_each_output(
            [&](size_t from, size_t to, double weight) { sums[to] += weight * terms[from]; });
      };
      add(of_expert.totals, errors.totals);
      for (int64_t index = 0; index < ReplayErrors::kSegments; ++index) {
        if (!of_expert.segments[index].empty()) add(of_expert.segments[index], errors.segment(index));
      }
    }
    return errors;
  }

 private:
  std::vector<std::pair<ExpertShare, std::unique_ptr<Replayer>>> experts_;
};

// The rows of all tokens, as one matrix.
class ReplayableExperts final : public Replayable {
 public:
  ReplayableExperts(const Routing& routing, size_t way) : routing_(routing) {
    // An expert has fewer ways where its weights round exactly, and its last way then stands for the rest.
    for (const std::vector<ReplayableMatrices>& ways : routing.matmuls)
      matmuls_.push_back(ways[std::min(way, ways.size() - 1)](0));
  }

  void estimate(const Region& region, const std::function<void(const Estimator&)>& use) const override {
    const int64_t width = std::ssize(region.columns);
    WeighedTruths sums(routing_, region.size());
    for (const auto& entry : shares_of(routing_, region)) {
      const ExpertShare& share = entry.second;
      matmuls_[entry.first]->estimate(share.region, [&](const Estimator& estimate) {
        for (int64_t i = 0; i < std::ssize(share.targets); ++i) {
          for (int64_t first = 0; first < width; first += kRun) {
            const int64_t count = std::min(kRun, width - first);
            const Estimates& run = estimate(i, first, count);
            for (int64_t j = 0; j < count; ++j)
              sums.add((share.targets[i] * width) + first + j, run.truth(j), share.weights[i]);
          }
        }
      });
    }
    use_as_estimates(std::move(sums).finish(), width, use);
  }

  std::unique_ptr<Replayer> replayer(const Region& region) const override {
    return std::make_unique<CombinedReplayer>(routing_, matmuls_, region);
  }

  double cost(int64_t rows, int64_t columns) const override {
    const int64_t slots = rows * routing_.slots_per_row;
    const int64_t experts = std::min(slots, std::ssize(matmuls_));
    return static_cast<double>(experts) * matmuls_.front()->cost(ceil_div(slots, experts), columns);
  }

 private:
  const Routing& routing_;
  ExpertMatmuls matmuls_;
};

}  // namespace

std::vector<ReplayableMatrices> replayable_experts(const Problem& problem, const Problem& apart,
                                                   const Declaration& declaration) {
  const auto routing = std::make_shared<const Routing>(problem, apart, declaration);
  std::vector<ReplayableMatrices> ways;
  ways.reserve(routing->ways);
  for (size_t way = 0; way < routing->ways; ++way)
    ways.emplace_back([routing, way](int64_t) { return std::make_unique<ReplayableExperts>(*routing, way); });
  return ways;
}

}  // namespace fpconform
