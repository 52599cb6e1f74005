// The known mistakes in problems whose index tensors say where things lie: groups, experts and pages.

#include <fmt/format.h>

#include "diagnosis/causes/edits.h"
#include "framework/keys/attention.h"
#include "operations/operation.h"
#include "references/attention/paged.h"

namespace fpconform::causes {
namespace {

template <class Change>
Edit renumbering(const Change& change) {
  return [=](Tensor& tensor) {
    const std::vector<int64_t> old = integers_of(tensor);
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_code(i, code_at(kI32, change(old, i)));
  };
}

bool holds_nan(const Tensor& tensor) {
  for (int64_t i = 0; tensor.format().has_nan() && i < tensor.size(); ++i) {
    if (tensor.format().is_nan(tensor.code(i))) return true;
  }
  return false;
}

// This is fits_edit for paged attention, whose reference takes for granted that each page it reads exists.
bool fits_paging(const Failure& failure, const std::string& name, const Edit& edit) {
  if (failure.problem.find_input(name) == nullptr || failure.problem.find_input("page_table") == nullptr)
    return false;
  Problem other = failure.problem;
  edit(other.input(name));
  const Tensor& table = other.input("page_table");
  const Shape& cache = other.input("k_cache").spec().shape;
  for (int64_t sequence = 0; sequence < table.spec().rows(); ++sequence) {
    const int64_t length = other.input("lengths").code(sequence);
    if (ceil_div(length, cache[1]) > table.spec().columns()) return false;
    for (int64_t entry = first_page_in_window(other, length, other.input("q").spec().matrices());
         entry < ceil_div(length, cache[1]); ++entry) {
      if (table.code((sequence * table.spec().columns()) + entry) >= cache[0]) return false;
    }
  }
  return fits_edit(failure, {name}, edit);
}

}  // namespace

Match reads_outside(const Failure& failure) {
  if (!failure.each_wrong([&](int64_t i) { return std::isnan(failure.out.value(i)); })) return std::nullopt;
  const std::optional<Slice> worst = worst_subproblem(failure);
  if (!worst || std::ranges::any_of(worst->problem.inputs, holds_nan)) return std::nullopt;
  Names holders;
  for (const Tensor& input : failure.problem.inputs) {
    if (holds_nan(input)) holders.push_back(input.spec().name);
  }
  if (holders.empty()) return std::nullopt;
  return fmt::format(
      "every wrong output is NaN, and there is NaN in {} only outside {}: padding, an unused slot or "
      "another's data is read, and perhaps multiplied by 0",
      join(holders, " and "), worst->place());
}

Match wrong_expert(const Failure& failure) {
  if (!failure.signature().sums_along_k() || failure.problem.input("b").spec().matrices() == 1)
    return std::nullopt;
  for (const Names& names : {Names{"b", "scale_b", "zero_b", "offset_b"}, Names{"alpha"}, Names{"bias"}}) {
    const size_t from_end = names.size() > 1 ? 2 : static_cast<size_t>(names[0] == "bias");
    if (Match text = slipped(failure, names, from_end, "expert")) return text;
    if (Match text = first_fitting(failure, names,
                                   {{"the number of the expert is cut to 7 bits for {}",
                                     moving(from_end, [](int64_t at) { return at % 128; })}}))
      return text;
  }
  return std::nullopt;
}

// Rows that a changed offset leaves to no group would not be judged, so the last offset stays.
Match wrong_group_bounds(const Failure& failure) {
  if (failure.problem.find_input("offsets") == nullptr) return std::nullopt;
  Variants edits;
  const auto add = [&](std::string text, const std::function<int64_t(int64_t)>& change) {
    edits.emplace_back(
        std::move(text), renumbering([=](const std::vector<int64_t>& ends, int64_t i) {
          return i + 1 == std::ssize(ends) ? ends[i] : std::clamp<int64_t>(change(ends[i]), 0, ends.back());
        }));
  };
  for (const int64_t step : {-1, 1})
    add(fmt::format("each of {{}} is off by {}", step), [=](int64_t end) { return end + step; });
  for (int64_t tile = 4; tile <= 256; tile *= 2)
    add(fmt::format("each tile of {} rows goes to the group of its first row, whatever {{}} says", tile),
        [=](int64_t end) { return round_up(end, tile); });
  return first_fitting(failure, {"offsets"}, edits);
}

Match empty_group(const Failure& failure) {
  const Tensor* const ends = failure.problem.find_input("k_offsets");
  if (ends == nullptr) return std::nullopt;
  const auto is_of_empty_group = [&](int64_t i) {
    const int64_t group = i / (failure.out.size() / ends->size());
    return ends->code(group) == (group == 0 ? 0 : ends->code(group - 1));
  };
  if (!failure.each_wrong(is_of_empty_group)) return std::nullopt;
  return "only the groups that have no K position are wrong: their sums must be 0";
}

Match wrong_routing(const Failure& failure) {
  return first_fitting(
      failure, {"routing_weights"},
      {{"{} are not applied", filled_with(1)},
       {"{} are applied twice", mapping([](double value) { return value * value; })},
       {"each of a token's experts gets the first of its {}", moving(0, [](int64_t) { return 0; })},
       {"a token's last expert is left out, as if the last of its {} were 0",
        with_values([](const Tensor& old, int64_t i) {
          return (i + 1) % old.spec().columns() == 0 ? 0 : old.value(i);
        })}});
}

Match wrong_length(const Failure& failure) {
  if (failure.problem.find_input("lengths") == nullptr || failure.verdict.shows(Symptom::unexpected_nan))
    return std::nullopt;
  const int64_t page = failure.problem.input("k_cache").spec().shape[1];
  const std::array<std::pair<const char*, std::function<int64_t(int64_t)>>, 4> changes{
      {{"each sequence is taken as one key shorter",
        [](int64_t length) { return std::max<int64_t>(length - 1, 0); }},
       {"each sequence is taken as one key longer", [](int64_t length) { return length + 1; }},
       {"the unused slots of each last page count as keys",
        [=](int64_t length) { return round_up(length, page); }},
       {"a last page that is not full is left out", [=](int64_t length) { return length / page * page; }}}};
  for (const auto& [text, change] : changes) {
    if (fits_paging(failure, "lengths",
                    renumbering([&, &of = change](const std::vector<int64_t>& old, int64_t i) {
                      return of(old[i]);
                    })))
      return text;
  }
  return std::nullopt;
}

Match wrong_page(const Failure& failure) {
  const Tensor* const table = failure.problem.find_input("page_table");
  if (table == nullptr || failure.verdict.shows(Symptom::unexpected_nan)) return std::nullopt;
  const int64_t width = table->spec().columns();
  const int64_t pages = failure.problem.input("k_cache").spec().shape[0];
  if (fits_paging(failure, "page_table", renumbering([=](const std::vector<int64_t>& old, int64_t i) {
                    return (old[i - (i % width)] + (i % width)) % pages;
                  })))
    return "a sequence's pages are taken to follow its first one in memory";
  if (fits_paging(failure, "page_table", moving(0, [](int64_t) { return 0; })))
    return "only a sequence's first page is read";
  return fits_paging(failure, "page_table", moving(1, [](int64_t) { return 0; }))
             ? "each sequence gets the pages of the first"
             : Match();
}

Match wrong_window(const Failure& failure) {
  for (const auto& [text, step] : {std::pair{"the window is one key too long", 1},
                                   {"the window is one key too short", -1},
                                   {"the window is not applied", 1 << 30}}) {
    if (fits_paging(failure, "window", renumbering([by = step](const std::vector<int64_t>& old, int64_t) {
                      return std::clamp<int64_t>(old[0] + by, 1, INT32_MAX);
                    })))
      return text;
  }
  return std::nullopt;
}

Match other_logarithm(const Failure& failure) {
  Declaration other = failure.declaration;
  other.attention->lse = other.attention->lse == LogSumExp::natural ? LogSumExp::base_2 : LogSumExp::natural;
  if (find_output(failure.outputs, "lse") == nullptr || !failure.is_right_under(other)) return std::nullopt;
  return fmt::format("lse is a {} logarithm, and is declared as {}", name_of(other.attention->lse),
                     name_of(failure.declaration.attention->lse));
}

}  // namespace fpconform::causes
