// The known mistakes of conversions, which look at too few of the bits that they drop, or round what they
// should pass on.

#include <fmt/format.h>

#include <cmath>

#include "diagnosis/causes/edits.h"

namespace fpconform::causes {

bool is_convert(const Problem& problem) { return problem.op == "convert"; }

Match low_bits_ignored(const Failure& failure) {
  for (int bits = kF32.fraction_bits - 1; bits > failure.out.format().fraction_bits + 1; --bits) {
    const auto shortened = [&](double exact) {
      return exact == 0 ? exact
                        : std::trunc(exact / power_of_two(leading_bit(exact) - bits)) *
                              power_of_two(leading_bit(exact) - bits);
    };
    if (fits_with(failure, shortened))
      return fmt::format("the rounding sees at most {} fraction bits of its input", bits);
  }
  return std::nullopt;
}

// A directed rounding asks whether any dropped bit is set, and a short mask misses some.
Match high_bits_ignored(const Failure& failure) {
  const Encoding asked = failure.problem.out_encoding();
  if (is_nearest(asked.rounding)) return std::nullopt;
  constexpr int kMostUnseen = 8;  // A mask that is wrong by more than a byte is no slip.
  for (int unseen = 1; unseen <= kMostUnseen; ++unseen) {
    const auto rounding = [&](double exact) {
      const bool seems_exact = std::isnormal(exact) &&
                               leading_bit(exact) - lowest_bit(exact) <= asked.format->fraction_bits + unseen;
      return rounded_code(
          exact, {asked.format, seems_exact ? Rounding::toward_zero : asked.rounding, asked.overflow});
    };
    if (failure.is_rounded_by(rounding))
      return fmt::format("the rounding does not see the first {} bit(s) that it drops", unseen);
  }
  return std::nullopt;
}

Match infinity_rounded(const Failure& failure) {
  const Encoding asked = failure.problem.out_encoding();
  const auto as_huge_number = [&](double exact) {
    return rounded_code(std::isinf(exact) ? std::copysign(0x1p900, exact) : exact, asked);
  };
  if (!failure.is_rounded_by(as_huge_number)) return std::nullopt;
  return "an infinity is rounded like a number that overflows, so a directed rounding makes it the largest "
         "finite value";
}

}  // namespace fpconform::causes
