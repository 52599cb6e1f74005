#include "cases/attention/options.h"

namespace fpconform::attending {
namespace {

int64_t draw_window(WindowLength length, int64_t keys, int64_t tile, Random& random) {
  if (length == WindowLength::few_keys)
    return std::array<int64_t, 5>{1, 2, tile, tile + 1, 31}[random.below(5)];
  if (length == WindowLength::all_keys) return keys + std::array<int64_t, 3>{0, 1, 4096}[random.below(3)];
  return 1 + (keys / 4) + random.below(1 + (keys / 4));
}

}  // namespace

void Extras::add_inputs(Problem& problem, FillAttention* fill, int64_t heads, int64_t keys, int64_t tile,
                        Random& random) const {
  if (has(Extra::window)) {
    store(problem.add_input("window", kI32, {1}), 0,
          static_cast<double>(draw_window(window_length, keys, tile, random)));
  }
  // A cap shows only where the logits reach it.
  if (has(Extra::softcap)) store(problem.add_input("softcap", kF32, {1}), 0, fill == large_logits ? 50 : 1.5);
  if (!has(Extra::sinks)) return;
  const int like_all_keys = std::ilogb(static_cast<double>(keys)) * 2 / 3;
  store_each(problem.add_input("sinks", kF32, {heads}),
             [&] { return like_all_keys + (random.between(-12, 8) / 4.0); });
}

std::vector<std::pair<std::string_view, Extras>> Extras::variations() const {
  using enum Extra;
  std::vector<std::pair<std::string_view, Extras>> all;
  if (first == window) {
    all = {{"short-window", {window, none, WindowLength::few_keys}},
           {"long-window", {window, none, WindowLength::all_keys}}};
  }
  for (const Extra other : {window, softcap, sinks, lse}) {
    const bool is_combined = first == window || other == window || other == lse;
    if (first != none && other != first && is_combined)
      all.emplace_back(kExtraNames[static_cast<size_t>(other)], Extras{first, other});
  }
  return all;
}

std::span<const SoftmaxGenerator> softmax_generators() {
  using enum Tier;
  static constexpr std::array<SoftmaxGenerator, 4> kGenerators{{
      {{"one-hot", standard, "a wrong key, head or position, or a misread code of V"}, one_hot},
      {{"rising", standard, "a query that sees a later key, or misses its own"}, rising},
      {{"late-maximum", standard, "sums that are not rescaled when the maximum rises", true},
       late_maximum,
       kRises.size()},
      {{"strong-among-weak", standard, "small probabilities that vanish but stay in the divisor"},
       strong_among_weak,
       2},
  }};
  return kGenerators;
}

}  // namespace fpconform::attending
