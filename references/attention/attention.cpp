#include "references/attention/attention.h"

#include <bitset>
#include "framework/accumulator.h"
#include "framework/keys/attention.h"
#include "framework/keys/matmul.h"
#include "references/attention/head_bound.h"
#include "references/attention/softmax_replay.h"
#include "references/check/builders.h"
#include "references/check/proof.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// The problem of a kernel that multiplies these tensors by their scales first, and rounds them.
Problem dequantized(const Problem& problem, const std::vector<std::string>& names, const Format& narrow,
                    bool rounds_scale) {
  Problem plain{problem.op, problem.attributes, {}, problem.outputs};
  for (const Tensor& input : problem.inputs) {
    const std::string& name = input.spec().name;
    const Tensor* const scales = contains(names, name) ? problem.find_input("scale_" + name) : nullptr;
    if (scales == nullptr && (!contains(names, name) || &input.format() != &kF32)) {
      if (!name.starts_with("scale_") || !contains(names, name.substr(name.find('_') + 1)))
        plain.inputs.push_back(input);
      continue;
    }
    Tensor& values = plain.add_input(name, narrow, input.spec().shape);
    for (int64_t i = 0; i < values.size(); ++i) {
      const double scale = scales == nullptr ? 1 : scales->value(i / (values.size() / scales->size()));
      values.set_code(
          i, rounded_code(round_to(input.value(i) * (rounds_scale ? round_to(scale, narrow) : scale), kF32),
                          {&narrow}));
    }
  }
  return plain;
}

bool is_narrow_cache(const Problem& problem) {
  // One in f32 is a narrow one that has met the scales of its slots.
  return problem.input("q").format().bits() == 16 && problem.input("k").format().bits() != 16;
}

// True if the queries' format holds each entry of K and V times its scale.
bool holds_whole_cache(const Problem& problem) {
  const Format& narrow = problem.input("q").format();
  return std::ranges::all_of(std::array{"k", "v"}, [&](const std::string& name) {
    const Tensor* const scales = problem.find_input("scale_" + name);
    const Tensor& cache = problem.input(name);
    if (&cache.format() == &kF32) return false;
    for (int64_t head = 0; scales != nullptr && head < scales->size(); ++head) {
      const double scale = scales->value(head);
      std::bitset<256> used;
      for (int64_t i = 0, size = cache.size() / scales->size(); i < size; ++i)
        used[cache.code((head * size) + i) % 256] = true;
      for (Code code = 0; code < used.size(); ++code) {
        const double value = used[code] ? decode(cache.format(), code) * scale : scale;
        if (round_to(value, narrow) != value && !std::isnan(value)) return false;
      }
    }
    return true;
  });
}

// Returns the problems of a kernel that dequantizes the cache first, or the queries too.
std::vector<Problem> with_rounded_inputs(const Problem& problem, const Declaration& declaration) {
  std::vector<Problem> rounded;
  // A vector that grows copies its problems.
  rounded.reserve(6);
  const bool rounds_cache = is_narrow_cache(problem) && declaration.accumulator->weights != Weights::exact &&
                            !holds_whole_cache(problem);
  for (const bool rounds_scale : {false, true}) {
    if (rounds_cache)
      rounded.push_back(dequantized(problem, {"k", "v"}, problem.input("q").format(), rounds_scale));
    if (declaration.matmul->operands == &kF32) continue;
    rounded.push_back(dequantized(problem, {"k", "v"}, *declaration.matmul->operands, rounds_scale));
    rounded.push_back(dequantized(problem, {"q", "k", "v"}, *declaration.matmul->operands, rounds_scale));
  }
  return rounded;
}

// A kernel for 16-bit queries multiplies V by probabilities in their format, unless it declares otherwise.
Declaration with_usual_probabilities(Declaration declaration, const Format& queries) {
  if (queries.bits() == 16 && declaration.attention->probabilities == &kF32 &&
      declaration.accumulator->weights != Weights::exact)
    declaration.attention->probabilities = &queries;
  return declaration;
}

// One attention, whose inputs are not rounded any further. Queries count on through the heads.
struct PlainAttention {
  PlainAttention(const Problem& inputs, Declaration declared)
      : problem(inputs),
        declaration(std::move(declared)),
        out(*problem.find_output("out")),
        lse(problem.find_output("lse")),
        likeliest_keys(static_cast<size_t>(out.size() / out.columns())),
        log_sums(lse == nullptr ? 0 : likeliest_keys.size()) {}

  const Problem& problem;
  Declaration declaration;
  const TensorSpec& out;
  const TensorSpec* lse;
  // The work on a query's row of `out` also gives these, which are kept for examples and for the lse. Each
  // thread writes those of its own tile.
  std::vector<int32_t> likeliest_keys;
  std::vector<std::optional<Expectation>> log_sums;
};

class HeadExpectations final : public Expectations {
 public:
  HeadExpectations(PlainAttention& attention, int64_t head, const Region& region, const Needs& needs)
      : attention_(attention),
        bound_(bound_of_head(attention.problem, head, attention.declaration, region, needs)),
        head_(head),
        region_(region) {}

  Expectation expect(int64_t i, int64_t j) override { return bound_of_row(i).expect(region_.columns[j]); }

  bool bracket(int64_t i, int64_t first, int64_t count, Brackets& brackets) override {
    return bound_of_row(i).bracket(region_.columns[first], count, brackets);
  }

  void estimate(const std::function<void(const Estimator&)>& use) override {
    if (!bound_->estimate(use))
      replayable_attention(attention_.problem, attention_.declaration)(head_)->estimate(region_, use);
  }

 private:
  HeadBound& bound_of_row(int64_t i) {
    if (std::exchange(current_row_, i) == i) return *bound_;
    bound_->go_to(region_.rows[i]);
    const int64_t query = (head_ * attention_.out.rows()) + region_.rows[i];
    attention_.likeliest_keys[query] = static_cast<int32_t>(bound_->likeliest_key());
    if (attention_.lse != nullptr)
      attention_.log_sums[query] = bound_->expect_log_sum_exp(*attention_.lse->format);
    return *bound_;
  }

  PlainAttention& attention_;
  std::unique_ptr<HeadBound> bound_;
  int64_t head_;
  const Region& region_;
  int64_t current_row_ = -1;
};

// An example shows the value of the key that weighs most.
std::vector<Element> describe_query(const PlainAttention& attention, int64_t index) {
  const TensorSpec& out = attention.out;
  const Tensor& v = attention.problem.input("v");
  const int64_t query = index / out.columns();
  // A sink is one more key, which has no value of its own.
  const int64_t key = std::min<int64_t>(attention.likeliest_keys[query], v.spec().rows() - 1);
  if (key < 0) return {};
  const int64_t head_of_v = query / out.rows() / (out.matrices() / v.spec().matrices());
  return {element_of(v, (((head_of_v * v.spec().rows()) + key) * out.columns()) + (index % out.columns()))};
}

OutputReference attention_output(const std::shared_ptr<PlainAttention>& attention) {
  // A tile has enough queries to repay decoding a head, and a task enough to repay a thread.
  constexpr int64_t kTallestTile = 512;
  const TensorSpec& keys = attention->problem.input("k").spec();
  const int64_t worth_a_thread = ceil_div(1 << 19, keys.rows() * keys.columns());
  OutputReference out(attention->out, attention->problem.out_encoding());
  cut_into_tiles(out, round_up(worth_a_thread, kTallestTile), out.columns);
  out.tiles_per_task = ceil_div(worth_a_thread, out.rows);
  out.matrix_noun = "head";
  out.expect = [attention](int64_t head, const Region& region, const Needs& needs) {
    return std::make_unique<HeadExpectations>(*attention, head, region, needs);
  };
  out.describe = [attention](int64_t index) { return describe_query(*attention, index); };
  out.replays = [attention] {
    return std::vector{replayable_attention(attention->problem, attention->declaration)};
  };
  return out;
}

OutputReference log_sum_exp_output(const std::shared_ptr<PlainAttention>& attention) {
  const auto expect = [attention](int64_t query) {
    const std::optional<Expectation>& known = attention->log_sums[query];
    // Only a caller that has not asked about `out` finds it unknown.
    if (!known) for_each_expectation(attention_output(attention), [](int64_t, const Expectation&) {});
    return known.value_or(Expectation{});
  };
  OutputReference lse = pointwise(*attention->lse, {attention->lse->format}, {expect});
  lse.tiles_per_task = INT64_MAX;
  lse.is_side_output = true;
  return lse;
}

// The proof's softmax can serve the sharp tests if every head can be replayed. Each head's first replays then
// run before its proof and on one core, which only a large head repays.
bool shares_softmax(const Problem& problem, const Declaration& declaration) {
  constexpr int64_t kFewestPairs = 1 << 19;
  return problem.input("q").spec().rows() * problem.input("k").spec().rows() >= kFewestPairs &&
         declaration.accumulator->format != &kF16 && problem.find_output("out")->format->has_nan();
}

}  // namespace

Reference attention_reference(const Problem& problem, const Outputs& /*outputs*/,
                              const Declaration& declared) {
  return Reference::of([&] {
    const Declaration declaration = with_usual_probabilities(declared, problem.input("q").format());
    Way way{.lacks_model = "attention has no model"};
    std::vector<OutputReference> outs;
    std::vector<OutputReference> log_sums;
    const auto add_alternative = [&](const Problem& inputs) {
      const auto attention = std::make_shared<PlainAttention>(inputs, declaration);
      outs.push_back(attention_output(attention));
      if (attention->lse != nullptr) log_sums.push_back(log_sum_exp_output(attention));
    };
    add_alternative(problem);
    for (Problem& rounded : with_rounded_inputs(problem, declaration))
      add_alternative(way.keep(std::move(rounded)));
    const bool has_cheap_estimates = outs.size() == 1 && shares_softmax(problem, declaration);
    way.outputs.emplace_back(any_of(std::move(outs))).has_cheap_estimates = has_cheap_estimates;
    if (!log_sums.empty()) way.outputs.push_back(any_of(std::move(log_sums)));
    return way;
  });
}

void compute_attention(const Problem& problem, Outputs& outputs) {
  const auto attention = std::make_shared<PlainAttention>(problem, usual_choices());
  store_exact_values(attention_output(attention), output(outputs, "out").tensor);
  if (attention->lse != nullptr)
    store_exact_values(log_sum_exp_output(attention), output(outputs, "lse").tensor);
}

}  // namespace fpconform
