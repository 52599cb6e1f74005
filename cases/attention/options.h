#pragma once

// The optional tensors of a softmax, which plain and paged attention share.

#include "cases/attention/draft.h"
#include "cases/case.h"

namespace fpconform::attending {

enum class Extra : uint8_t { none, window, softcap, sinks, lse };
// These are schemes in the names of families, too.
inline constexpr std::array<std::string_view, 5> kExtraNames{"plain", "window", "softcap", "sinks", "lse"};

enum class WindowLength : uint8_t { middling, few_keys, all_keys };

struct Extras {
  Extra first = Extra::none;
  Extra second = Extra::none;
  WindowLength window_length = WindowLength::middling;

  bool has(Extra extra) const { return first == extra || second == extra; }

  // Adds the inputs. `tile` is a count of keys, at and beside which a short window may end.
  void add_inputs(Problem& problem, FillAttention* fill, int64_t heads, int64_t keys, int64_t tile,
                  Random& random) const;
  // Returns the other lengths of a window, and the extras that models combine with the first, each under the
  // name that case ids give it. Without a first there are none, since such a kernel may not look for them.
  std::vector<std::pair<std::string_view, Extras>> variations() const;
};

struct SoftmaxGenerator {
  Aim aim;
  FillAttention* fill;
  int parts = 1;
};

// Returns the generators that aim at the steps of an online softmax. They meet every class of shape.
std::span<const SoftmaxGenerator> softmax_generators();

}  // namespace fpconform::attending
