#include "cases/values.h"

#include <fmt/format.h>

#include <cmath>

#include "framework/error.h"
#include "references/numerics/rounding.h"

namespace fpconform {

std::string encoding_id(const Encoding& encoding) {
  constexpr std::array kShortNames{"rne", "rna", "rtz", "rup", "rdn"};
  return kShortNames[static_cast<size_t>(encoding.rounding)] +
         std::string(encoding.overflow == Overflow::saturate ? "-sat" : "-nosat");
}

Encoding parse_encoding(std::string_view id, const Format& format) {
  for (const Rounding rounding : kRoundings) {
    for (const Overflow overflow : {Overflow::saturate, Overflow::nonfinite}) {
      const Encoding encoding{&format, rounding, overflow};
      if (encoding_id(encoding) != id) continue;
      if (overflow == Overflow::saturate || format.has_nan()) return encoding;
      throw UsageError(fmt::format("{} has no NaN and no infinity, so it always saturates", format.name));
    }
  }
  throw UsageError(
      fmt::format("its scheme is '{}', but must be rne, rna, rtz, rup or rdn, and then -sat or -nosat", id));
}

void store(Tensor& tensor, int64_t index, double value) {
  const Format& format = tensor.format();
  if (std::isfinite(value)) {
    tensor.set_code(index, nearest_code(value, format));
  } else if (std::isinf(value) && format.has_infinity()) {
    tensor.set_code(index, (format.max_code() + 1) | (value < 0 ? format.sign_mask() : 0));
  } else {
    tensor.set_code(index, format.nan_code());
  }
}

double neighbour(double value, const Format& format, int steps) {
  const int64_t magnitude = nearest_code(std::fabs(value), format);
  return std::copysign(magnitude_value(format, std::clamp<int64_t>(magnitude + steps, 0, format.max_code())),
                       value);
}

Code random_finite_code(const Format& format, Random& random) {
  for (;;) {
    const auto code = static_cast<Code>(random.below(format.code_count()));
    if (format.is_finite(code)) return code;
  }
}

double random_magnitude(Random& random, int least, int most) {
  const double significand = 1 + random.uniform();
  return significand * power_of_two(random.between(least, most));
}

std::vector<Code> special_scale_codes(const Format& format) {
  std::vector<Code> codes{0, 1, format.max_code()};
  if (format.sign_bits != 0) codes.push_back(nearest_code(-0.75, format));
  if (format.has_negative_zero()) codes.push_back(format.sign_mask());
  if (format.has_infinity()) codes.push_back(format.max_code() + 1);
  if (format.has_nan()) codes.push_back(format.nan_code());
  return codes;
}

Block resolved(Block block, const Shape& data) {
  return {block.rows == kWhole ? data[data.size() - 2] : block.rows,
          block.columns == kWhole ? data.back() : block.columns};
}

}  // namespace fpconform
