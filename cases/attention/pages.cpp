#include "cases/attention/pages.h"

#include <numeric>

#include "references/numerics/rounding.h"

namespace fpconform::attending {
namespace {

// Copies row `row` of each head of [heads, rows, depth] to the heads of token `token` of [tokens, heads,
// depth].
void copy_token(const Tensor& from, int64_t row, Tensor& to, int64_t token) {
  const TensorSpec& spec = from.spec();
  const int64_t bytes = spec.columns() * from.format().bytes();
  for (int64_t head = 0; head < spec.matrices(); ++head) {
    std::copy_n(from.bytes().begin() + (((head * spec.rows()) + row) * bytes), bytes,
                to.bytes().begin() + (((token * spec.matrices()) + head) * bytes));
  }
}

void add_queries(Problem& problem, std::span<const Sequence> sequences, bool has_offsets) {
  std::vector<int64_t> starts{0};
  for (const Sequence& each : sequences)
    starts.push_back(starts.back() + each.problem.input("q").spec().rows());
  const TensorSpec& first = sequences.front().problem.input("q").spec();
  Tensor& q = problem.add_input("q", *first.format, {starts.back(), first.matrices(), first.columns()});
  for (size_t i = 0; i < sequences.size(); ++i) {
    for (int64_t token = starts[i]; token < starts[i + 1]; ++token)
      copy_token(sequences[i].problem.input("q"), token - starts[i], q, token);
  }
  if (!has_offsets) return;
  Tensor& offsets = problem.add_input("query_offsets", kI32, {std::ssize(starts)});
  for (int64_t i = 0; i < offsets.size(); ++i) offsets.set_code(i, static_cast<Code>(starts[i]));
}

Tensor& add_stale_cache(Problem& problem, const TensorSpec& like, int64_t pages, const Paging& paging) {
  constexpr double kStale = 192;
  Tensor& cache = problem.add_input(like.name + "_cache", *like.format,
                                    {pages, paging.page_size, like.matrices(), like.columns()});
  const Code code = paging.is_stale_nan ? like.format->nan_code() : nearest_code(kStale, *like.format);
  for (int64_t i = 0; i < cache.size(); ++i) cache.set_code(i, code);
  return cache;
}

}  // namespace

Problem paged(std::span<const Sequence> sequences, const Paging& paging, Random& random) {
  const Problem& first = sequences.front().problem;
  Problem problem{.op = "paged-attention"};
  add_queries(problem, sequences, paging.has_offsets);

  // No sequence has page 0, as in vLLM, and unused entries of the table point there.
  int64_t pages = 1;
  int64_t widest = 0;
  for (const Sequence& each : sequences) {
    pages += ceil_div(each.length, paging.page_size);
    widest = std::max(widest, ceil_div(each.length, paging.page_size));
  }
  std::vector<Code> free_pages(static_cast<size_t>(pages - 1));
  std::iota(free_pages.begin(), free_pages.end(), 1);
  for (int64_t i = std::ssize(free_pages); i > 1; --i)
    std::swap(free_pages[i - 1], free_pages[random.below(i)]);

  Tensor& keys = add_stale_cache(problem, first.input("k").spec(), pages, paging);
  Tensor& values = add_stale_cache(problem, first.input("v").spec(), pages, paging);
  Tensor& table = problem.add_input("page_table", kI32, {std::ssize(sequences), widest + 1});
  Tensor& lengths = problem.add_input("lengths", kI32, {std::ssize(sequences)});
  for (int64_t i = 0; i < std::ssize(sequences); ++i) {
    const auto& [own, length] = sequences[i];
    lengths.set_code(i, static_cast<Code>(length));
    const int64_t shared = paging.shares_prefixes && i > 0
                               ? std::min(length, sequences[i - 1].length) * 3 / 4 / paging.page_size
                               : 0;
    for (int64_t entry = 0; entry < ceil_div(length, paging.page_size); ++entry) {
      const int64_t at = (i * table.spec().columns()) + entry;
      const Code page = entry < shared ? table.code(at - table.spec().columns()) : free_pages.back();
      table.set_code(at, page);
      if (entry < shared) continue;
      free_pages.pop_back();
      for (int64_t slot = 0, key = entry * paging.page_size; slot < paging.page_size && key < length;
           ++slot, ++key) {
        copy_token(own.input("k"), key, keys, (page * paging.page_size) + slot);
        copy_token(own.input("v"), key, values, (page * paging.page_size) + slot);
      }
    }
  }
  for (const char* name : {"scale_q", "scale_k", "scale_v", "alpha"}) {
    if (const Tensor* const tensor = first.find_input(name)) problem.inputs.push_back(*tensor);
  }
  return problem;
}

}  // namespace fpconform::attending
