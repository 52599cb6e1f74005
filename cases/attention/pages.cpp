#include "cases/attention/pages.h"

#include <numeric>

#include "references/attention/paged.h"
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
  Tensor& cache = problem.add_input(like.name + "_cache", *like.format,
                                    {pages, paging.page_size, like.matrices(), like.columns()});
  const Code code =
      std::isnan(paging.stale) ? like.format->nan_code() : nearest_code(paging.stale, *like.format);
  for (int64_t i = 0; i < cache.size(); ++i) cache.set_code(i, code);
  return cache;
}

void scale_slots_of(Problem& problem, const std::string& of, const SlotScaling& scaling, Random& random) {
  const Tensor old = problem.input(of + "_cache");
  const Format& format = *scaling.elements;
  const int64_t block = scaling.block == 0 ? old.spec().columns() : scaling.block;
  Shape grid = old.spec().shape;
  grid.back() /= block;
  Tensor cache({old.spec().name, &format, old.spec().shape});
  Tensor scales({"slot_scale_" + of, scaling.scales, grid});
  Tensor offsets({"slot_offset_" + of, scaling.scales, grid});
  for (int64_t at = 0; at < scales.size(); ++at) {
    double least = 0;
    double most = 0x1p-6;
    for (int64_t i = at * block; i < (at + 1) * block; ++i) {
      least = scaling.has_offsets ? std::min(least, old.value(i)) : 0;
      most = std::max(most, scaling.has_offsets ? old.value(i) : std::fabs(old.value(i)));
    }
    const bool is_stale = std::isnan(old.value(at * block));
    // Neighbours differ, even where their maxima do not.
    const double spare = 1 + (static_cast<double>(random.below(8)) / 8);
    scales.set_code(
        at, is_stale ? scaling.scales->nan_code()
                     : std::max<Code>(
                           nearest_code(spare * (most - least) / max_value(format), *scaling.scales), 1));
    if (scaling.has_offsets) offsets.set_code(at, nearest_code(least, *scaling.scales));
    for (int64_t i = at * block; !is_stale && i < (at + 1) * block; ++i)
      cache.set_code(
          i, nearest_code((old.value(i) - (scaling.has_offsets ? offsets.value(at) : 0)) / scales.value(at),
                          format));
  }
  problem.input(of + "_cache") = std::move(cache);
  problem.inputs.push_back(std::move(scales));
  if (scaling.has_offsets) problem.inputs.push_back(std::move(offsets));
}

}  // namespace

void poison_unread_slots(Problem& problem, bool with_nan) {
  const Shape cache = problem.input("k_cache").spec().shape;
  const int64_t page_size = cache[1];
  const Tensor* const starts = problem.find_input("query_offsets");
  const std::vector<int64_t> lengths = integers_of(problem.input("lengths"));
  Tensor& table = problem.input("page_table");
  const int64_t entries = table.spec().columns();
  std::vector<bool> is_read(static_cast<size_t>(cache[0] * page_size));
  for (int64_t i = 0; i < std::ssize(lengths); ++i) {
    const int64_t queries = starts == nullptr ? 1 : starts->code(i + 1) - starts->code(i);
    for (int64_t key = first_page_in_window(problem, lengths[i], queries) * page_size; key < lengths[i];
         ++key)
      is_read[(table.code((i * entries) + (key / page_size)) * page_size) + (key % page_size)] = true;
    for (int64_t entry = ceil_div(lengths[i], page_size); !with_nan && entry < entries; ++entry)
      store(table, (i * entries) + entry, i % 2 == 0 ? -1 : static_cast<double>(cache[0]));
  }
  for (Tensor& input : problem.inputs) {
    if (input.spec().shape.size() != cache.size()) continue;
    const Format& format = input.format();
    const Code poison = with_nan && format.has_nan() ? format.nan_code() : format.max_code();
    const int64_t size = input.size() / std::ssize(is_read);
    for (int64_t slot = 0; slot < std::ssize(is_read); ++slot) {
      for (int64_t i = 0; !is_read[slot] && i < size; ++i) input.set_code((slot * size) + i, poison);
    }
  }
}

void add_idle_sequences(Problem& problem) {
  const int64_t count = problem.input("lengths").size();
  if (problem.find_input("query_offsets") == nullptr) {
    Tensor& starts = problem.add_input("query_offsets", kI32, {count + 1});
    for (int64_t i = 0; i <= count; ++i) starts.set_code(i, static_cast<Code>(i));
  }
  for (const char* name : {"page_table", "lengths", "query_offsets"}) {
    const Tensor old = problem.input(name);
    TensorSpec spec = old.spec();
    const int64_t width = old.size() / spec.shape[0];
    spec.shape[0] += count;
    Tensor& doubled = problem.input(name) = Tensor(spec);
    for (int64_t i = 0; i < doubled.size(); ++i)
      doubled.set_code(i, old.code((i / width / 2 * width) + (i % width)));
  }
}

void scale_slots(Problem& problem, const SlotScaling& scaling, Random& random) {
  for (const std::string of : {"k", "v"}) {
    if (!scaling.is_two_level) {
      const Tensor* const whole = problem.find_input("scale_" + of);
      const double factor = whole == nullptr ? 1 : whole->value(0);
      Tensor& cache = problem.input(of + "_cache");
      Tensor values({cache.spec().name, &kF32, cache.spec().shape});
      for (int64_t i = 0; i < cache.size(); ++i)
        values.set_code(i, rounded_code(cache.value(i) * factor, {&kF32}));
      cache = std::move(values);
      problem.remove_input("scale_" + of);
    }
    scale_slots_of(problem, of, scaling, random);
  }
}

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
    const auto& [sequence, length] = sequences[i];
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
        copy_token(sequence.input("k"), key, keys, (page * paging.page_size) + slot);
        copy_token(sequence.input("v"), key, values, (page * paging.page_size) + slot);
      }
    }
  }
  for (const char* name : {"scale_q", "scale_k", "scale_v", "alpha"}) {
    if (const Tensor* const tensor = first.find_input(name)) problem.inputs.push_back(*tensor);
  }
  return problem;
}

}  // namespace fpconform::attending
