// Faults that only the hazards of cases/hazards/ expose. Each is the cpu kernel, but for the one step.

#include <cmath>
#include <memory>

#include "backends/faulty/around_cpu.h"
#include "references/attention/paged.h"
#include "references/numerics/rounding.h"

namespace fpconform::faulty {
namespace {

// Only the range of f16 is planted, and not its precision.
double within_f16(double value) { return std::fabs(value) > max_value(kF16) ? value * kInfinity : value; }

void scale_keys_in_f16(Problem& problem) {
  const double scale = problem.scalar("scale_k");
  refill(
      problem.input("k"),
      [=](const Tensor& old, int64_t i) { return within_f16(old.value(i) * scale) / scale; }, &kF32);
}

// The two halves of K are added up apart.
void split_sums_in_f16(const Problem& problem, Tensor& out) {
  const Tensor& a = problem.input("a");
  const Tensor& b = problem.input("b");
  const int64_t depth = a.spec().columns();
  const int64_t columns = out.spec().columns();
  for (int64_t i = 0; depth > 2 && i < out.size(); ++i) {
    const int64_t row = i / columns;
    const int64_t column = (row / out.spec().rows() * columns) + (i % columns);
    std::array<double, 2> halves{};
    for (int64_t k = 0; k < depth; ++k)
      halves[2 * k / depth] += a.value((row * depth) + k) * b.value((column * depth) + k);
    const double sum = within_f16(halves[0]) + within_f16(halves[1]);
    if (!std::isfinite(sum) && std::isfinite(out.value(i)) && problem.find_input("c") == nullptr)
      out.set_code(i, rounded_code(sum, {&out.format()}));
  }
}

void round_scaled_queries(Problem& problem) {
  const double alpha = problem.scalar("alpha");
  refill(problem.input("q"), [=](const Tensor& old, int64_t i) { return old.value(i) * alpha; });
  refill(problem.input("alpha"), [](const Tensor&, int64_t) { return 1; });
}

// Adds a mask whose entries are change(query, key, their raw product).
void change_logits(Problem& problem, const std::function<double(int64_t, int64_t, double)>& change) {
  const Tensor& q = problem.input("q");
  const Tensor& k = problem.input("k");
  const int64_t queries = q.spec().rows();
  const int64_t keys = k.spec().rows();
  const int64_t depth = q.spec().columns();
  const int64_t heads = q.spec().matrices();
  refill(problem.add_input("mask", kF32, {heads, queries, keys}), [&](const Tensor&, int64_t i) {
    const int64_t row = i / keys;
    const int64_t key = (row / queries / (heads / k.spec().matrices()) * keys) + (i % keys);
    double product = 0;
    for (int64_t d = 0; d < depth; ++d) product += q.value((row * depth) + d) * k.value((key * depth) + d);
    return change(row % queries, i % keys, product);
  });
}

// A mask gives each logit what its raw product loses in bf16.
void round_raw_logits(Problem& problem) {
  change_logits(problem, [alpha = problem.scalar("alpha")](int64_t, int64_t, double product) {
    return (round_to(product, kBf16) - product) * alpha;
  });
}

// The keys that the causal rule hides get this logit, and not minus infinity.
void hide_keys_by_number(Problem& problem) {
  constexpr double kStandIn = -5e4;
  change_logits(problem, [alpha = problem.scalar("alpha")](int64_t query, int64_t key, double product) {
    return key <= query ? 0 : kStandIn - (product * alpha);
  });
  problem.attributes["causal"] = "none";
}

// A window's first tile starts one page early, and its values are multiplied by 0.
void read_page_before_window(const Problem& problem, Tensor& out) {
  const Tensor& table = problem.input("page_table");
  const Tensor& cache = problem.input("v_cache");
  const int64_t page_size = cache.size() / cache.spec().shape[0];
  const int64_t row_size = out.size() / out.spec().shape[0];
  const Tensor* const starts = problem.find_input("query_offsets");
  for (int64_t i = 0; i < problem.input("lengths").size(); ++i) {
    const int64_t token = starts == nullptr ? i : starts->code(i);
    const int64_t queries = starts == nullptr ? 1 : starts->code(i + 1) - token;
    const int64_t first = first_page_in_window(problem, problem.input("lengths").code(i), queries);
    if (first == 0 ||
        !std::isnan(cache.value(table.code((i * table.spec().columns()) + first - 1) * page_size)))
      continue;
    for (int64_t j = 0; j < queries * row_size; ++j)
      out.set_code((token * row_size) + j, out.format().nan_code());
  }
}

// A sink of minus infinity is taken for the first maximum, and then subtracted from itself.
void start_from_sink(const Problem& problem, Tensor& out) {
  const Tensor& sinks = problem.input("sinks");
  for (int64_t i = 0; i < out.size(); ++i) {
    if (std::isinf(sinks.value(i / out.spec().columns() % sinks.size())))
      out.set_code(i, out.format().nan_code());
  }
}

// One row has a kernel of its own up to K = 8192, whose threads reach only half as far.
void lose_second_half_of_long_row(Problem& problem) {
  Tensor& a = problem.input("a");
  for (int64_t k = 4096;
       a.size() == a.spec().columns() && a.size() > 4224 && a.size() <= 8192 && k < a.size(); ++k)
    a.set_code(k, 0);
}

// The kernel keeps the weights of the last call, and takes them again for a call of the same sizes.
Steps caching_weights() {
  const auto last = std::make_shared<std::optional<Problem>>();
  return changing_inputs([last](Problem& problem) {
    const Problem given = problem;
    const auto has_same = [&](const char* name) {
      return (*last)->input(name).spec().shape == given.input(name).spec().shape;
    };
    if (*last && has_same("a") && has_same("b")) problem.input("b") = (*last)->input("b");
    *last = given;
  });
}

// Vector loads take each row of x from the last multiple of 16 bytes.
void load_aligned_rows(const backend::Call& call) {
  const backend::TensorView x = call.tensor("x");
  const int64_t lanes = 16 / x.element_bytes();
  const bool is_vectorized = x.columns() % lanes == 0;
  changing_inputs([&](Problem& problem) {
    refill(problem.input("x"), [&](const Tensor& old, int64_t i) {
      const int64_t slip = is_vectorized ? i / x.columns() * x.row_stride() % lanes : 0;
      return i % x.columns() < slip ? 0 : old.value(i - slip);
    });
  }).instead(call);
}

}  // namespace

void add_hazard_faults(Catalogue& catalogue) {
  catalogue.section({"attention/e4m3-bf16"}, "overflow");
  catalogue.add("scaled-keys-in-f16", "f16-overflow", "K times its scale has only the range of f16",
                changing_inputs(scale_keys_in_f16));
  catalogue.section({"matmul/f16-f16-f16", "matmul/bf16-bf16-bf16"}, "overflow");
  catalogue.add("halves-of-k-in-f16", "f16-overflow",
                "the sums of two splits of K have only the range of f16",
                changing_outputs(split_sums_in_f16));
  catalogue.section({"attention/*f16-*f16/causal"}, "overflow");
  catalogue.add("hidden-keys-are-finite", "softmax-range", "hidden keys get the logit -50000",
                changing_inputs(hide_keys_by_number));
  catalogue.section({"attention/bf16-bf16/plain"}, "precision");
  catalogue.add("raw-logits-in-bf16", "narrow-logits", "the products of q and k are rounded to bf16",
                changing_inputs(round_raw_logits));
  catalogue.section({"paged-attention/bf16-bf16-bf16"}, "precision");
  catalogue.add("scaled-queries-in-bf16", "narrow-operands,logit-scale,narrow-logits",
                "q times alpha is rounded to bf16", changing_inputs(round_scaled_queries));
  catalogue.section({"paged-attention/*/sinks"}, "special-codes");
  catalogue.add("absent-sink-gives-nan", "", "a sink of minus infinity is subtracted from itself",
                changing_outputs(start_from_sink));
  catalogue.section({"paged-attention/*/window"}, "pages");
  catalogue.add("page-before-window-read", "reads-outside", "the page before a window is multiplied by 0",
                changing_outputs(read_page_before_window), "vllm-project/vllm/pull/30887");
  catalogue.section({"matmul/*/unscaled"}, "tails");
  catalogue.add("one-row-stops-at-4096", "k-tail-dropped,k-terms-dropped",
                "a kernel for one row and K up to 8192 adds only 4096 terms",
                changing_inputs(lose_second_half_of_long_row));
  catalogue.section({"quantize/bf16-e4m3"}, "layout");
  catalogue.add("rows-taken-for-aligned", "strides", "each row is loaded from a multiple of 16 bytes",
                {.instead = load_aligned_rows});
  catalogue.section({"matmul/bf16-bf16-bf16/unscaled/history-*"}, "races");
  catalogue.add("weights-of-last-call", "earlier-call",
                "weights of the same shape as the last are not read again", caching_weights());
}

}  // namespace fpconform::faulty
