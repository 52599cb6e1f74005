#pragma once

// What the sharp tests need to know of the outputs of one head.

#include <vector>

#include "references/attention/head.h"
#include "references/replay/replayable.h"

namespace fpconform {

struct AttentionTruths {
  std::vector<Truth> outputs;
  double largest_norm = 0;  // No logit's terms have a larger norm.
};

// `probabilities` gets those of each row, unless it is null. They are NaN if no key is visible.
AttentionTruths truths_of(const HeadInputs& head, const Declaration& declaration, const Region& region,
                          std::vector<float>* probabilities = nullptr);

}  // namespace fpconform
