#include "references/check/brackets.h"

namespace fpconform {

void Brackets::widen(const Brackets& other, int64_t count) {
  may_overflow = may_overflow || other.may_overflow;
  vectorized([this, &other, count] {
    for (int64_t i = 0; i < count; ++i) {
      exact[i] = std::isnan(other.exact[i]) ? kNan : exact[i];
      outer_low[i] = std::min(outer_low[i], other.outer_low[i]);
      inner_low[i] = std::min(inner_low[i], other.inner_low[i]);
      inner_high[i] = std::max(inner_high[i], other.inner_high[i]);
      outer_high[i] = std::max(outer_high[i], other.outer_high[i]);
    }
  });
}

}  // namespace fpconform
