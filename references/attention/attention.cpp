#include "references/attention/attention.h"

#include <bitset>
#include "framework/accumulator.h"
#include "framework/float_environment.h"
#include "framework/keys/attention.h"
#include "framework/keys/matmul.h"
#include "references/attention/head_bound.h"
#include "references/attention/softmax_replay.h"
#include "references/numerics/output_check.h"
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

// Beside the problem itself: with the cache dequantized, or the queries too.
std::vector<Problem> dequantized_ways(const Problem& problem, const Declaration& declaration) {
  std::vector<Problem> ways;
  // A vector that grows copies its problems.
  ways.reserve(6);
  const bool rounds_cache = is_narrow_cache(problem) && declaration.accumulator->weights != Weights::exact &&
                            !holds_whole_cache(problem);
  for (const bool rounds_scale : {false, true}) {
    if (rounds_cache)
      ways.push_back(dequantized(problem, {"k", "v"}, problem.input("q").format(), rounds_scale));
    if (declaration.matmul->operands == &kF32) continue;
    ways.push_back(dequantized(problem, {"k", "v"}, *declaration.matmul->operands, rounds_scale));
    ways.push_back(dequantized(problem, {"q", "k", "v"}, *declaration.matmul->operands, rounds_scale));
  }
  return ways;
}

// A kernel for 16-bit queries multiplies V by probabilities in their format, unless it declares otherwise.
Declaration with_usual_probabilities(Declaration declaration, const Format& queries) {
  if (queries.bits() == 16 && declaration.attention->probabilities == &kF32 &&
      declaration.accumulator->weights != Weights::exact)
    declaration.attention->probabilities = &queries;
  return declaration;
}

// The bounds of one head, in each way that its inputs may be rounded.
class HeadWays {
 public:
  HeadWays(const Problem& problem, std::span<const Problem> others, int64_t head,
           const Declaration& declaration, int64_t end_row) {
    ways_.push_back(bound_of_head(problem, head, declaration, end_row));
    for (const Problem& way : others) ways_.push_back(bound_of_head(way, head, declaration, end_row));
  }

  HeadBound& plain() const { return *ways_.front(); }

  const std::vector<Expectation>& expect_row(int64_t row) {
    expected_.clear();
    for (const auto& way : ways_) way->expect_row(row, expected_);
    const size_t columns = expected_.size() / ways_.size();
    for (size_t at = columns; at < expected_.size(); ++at)
      expected_[at % columns] = expected_[at % columns].or_else(expected_[at]);
    expected_.resize(columns);
    return expected_;
  }

  Expectation expect_log_sum_exp(const Format& format) const {
    Expectation expected = plain().expect_log_sum_exp(format);
    for (const auto& way : std::span(ways_).subspan(1))
      expected = expected.or_else(way->expect_log_sum_exp(format));
    return expected;
  }

 private:
  std::vector<std::unique_ptr<HeadBound>> ways_;
  std::vector<Expectation> expected_;
};

// Queries count on through the heads. Returns what their lse should be, if it has a format.
std::vector<Expectation> judge_queries(const Problem& problem, std::span<const Problem> ways,
                                       const Declaration& declaration, int64_t first, int64_t end,
                                       const Format* lse, OutputCheck& check) {
  const TensorSpec& spec = check.output().tensor.spec();
  std::vector<Expectation> of_lse;
  for (int64_t line = first; line < end && !check.is_settled();) {
    const int64_t head = line / spec.rows();
    const int64_t end_row = std::min(spec.rows(), end - (head * spec.rows()));
    HeadWays bounds(problem, ways, head, declaration, end_row);
    for (int64_t row = line % spec.rows(); row < end_row && !check.is_settled(); ++row, ++line) {
      const std::vector<Expectation>& expected = bounds.expect_row(row);
      for (int64_t column = 0; column < spec.columns(); ++column)
        check((line * spec.columns()) + column, expected[column],
              [&] { return bounds.plain().describe(column); });
      if (lse != nullptr) of_lse.push_back(bounds.expect_log_sum_exp(*lse));
    }
    check.end_matrix(head);
  }
  return of_lse;
}

// Enough to repay a thread, and to repay decoding a head.
int64_t queries_of_part(const Problem& problem) {
  constexpr int64_t kLongestPart = 512;
  const int64_t rows = problem.input("q").spec().rows();
  const TensorSpec& keys = problem.input("k").spec();
  const int64_t worth_a_thread = ceil_div(1 << 19, keys.rows() * keys.columns());
  return rows > kLongestPart ? round_up(worth_a_thread, kLongestPart) : round_up(worth_a_thread, rows);
}

}  // namespace

std::vector<Expectation> expect_attention(const Problem& problem, const Declaration& declaration) {
  const TensorSpec& out = problem.outputs.front();
  std::vector<Expectation> expected;
  expected.reserve(static_cast<size_t>(out.size()));
  for (int64_t head = 0; head < out.matrices(); ++head) {
    const std::unique_ptr<HeadBound> bound = bound_of_head(problem, head, declaration, out.rows());
    for (int64_t row = 0; row < out.rows(); ++row) bound->expect_row(row, expected);
  }
  return expected;
}

Verdict judge_attention(const Problem& problem, const Outputs& outputs, const Declaration& declared) {
  const DefaultFloatEnvironment environment;
  const Declaration declaration = with_usual_probabilities(declared, problem.input("q").format());
  const Output& out = output(outputs, "out");
  const TensorSpec& spec = out.tensor.spec();
  OutputCheck check(out, problem.out_encoding());
  const std::vector<Problem> ways = dequantized_ways(problem, declaration);
  const Output* const lse = find_output(outputs, "lse");
  std::optional<OutputCheck> lse_check;
  if (lse != nullptr) lse_check.emplace(*lse, Encoding{&lse->tensor.format()});
  // One query refutes most of the problems that diagnosis asks about, so it goes first.
  if (out.needs_only_first_wrong) {
    OutputCheck glance(out, problem.out_encoding());
    const int64_t line = out.likely_wrong / spec.columns();
    judge_queries(problem, ways, declaration, line, line + 1, nullptr, glance);
    if (glance.has_failed()) return glance.finish();
  }
  const int64_t queries = spec.size() / spec.columns();
  const int64_t step = queries_of_part(problem);
  std::vector<std::vector<Expectation>> of_parts(static_cast<size_t>(ceil_div(queries, step)));
  check.in_parts(
      std::ssize(of_parts),
      [&](int64_t part, OutputCheck& own) {
        of_parts[part] =
            judge_queries(problem, ways, declaration, part * step, std::min(queries, (part + 1) * step),
                          lse == nullptr ? nullptr : &lse->tensor.format(), own);
      },
      [&](int64_t part) {
        const std::vector<Expectation> expected = std::move(of_parts[part]);
        for (int64_t i = 0; lse_check && i < std::ssize(expected); ++i)
          lse_check->add((part * step) + i, expected[i]);
      });
  Verdict verdict = check.finish("head");
  if (wants_sharp_tests(verdict, out, declaration)) {
    std::vector replayable{replayable_attention(problem, declaration)};
    for (const Problem& way : ways) replayable.push_back(replayable_attention(way, declaration));
    add_sharp_tests(replayable, out, problem.out_encoding(), verdict);
  }
  if (lse_check) {
    Verdict of_lse = lse_check->finish();
    // What a verdict would catch is said of `out`.
    of_lse.strength.caught_above = of_lse.strength.caught_below = kInfinity;
    of_lse.strength.has_tight_output = false;
    verdict.add(of_lse);
  }
  if (declaration.sums == SumCheck::bit_exact)
    verdict.why_weak = "bit-exact sums are demanded, but attention has no model: it is only within its bound";
  return verdict;
}

void compute_attention(const Problem& problem, Outputs& outputs) {
  Tensor& out = output(outputs, "out").tensor;
  const Encoding encoding = problem.out_encoding();
  Tensor* const lse = find_output(outputs, "lse") == nullptr ? nullptr : &output(outputs, "lse").tensor;
  for (int64_t head = 0, i = 0; head < out.spec().matrices(); ++head) {
    HeadWays bounds(problem, {}, head, usual_choices(), out.spec().rows());
    for (int64_t row = 0; row < out.spec().rows(); ++row) {
      for (const Expectation& each : bounds.expect_row(row))
        out.set_code(i++, rounded_code(each.exact, encoding));
      if (lse != nullptr)
        lse->set_code((head * out.spec().rows()) + row,
                      rounded_code(bounds.expect_log_sum_exp(lse->format()).exact, {&lse->format()}));
    }
  }
}

}  // namespace fpconform
