#pragma once

// Small tools that the generators share.

#include <cstdint>
#include <string>
#include <vector>

#include "cases/random.h"
#include "framework/problem.h"

namespace fpconform {

// "rne-sat"
std::string encoding_id(const Encoding& encoding);
// Throws UsageError unless the id is that of an encoding of this format.
Encoding parse_encoding(std::string_view id, const Format& format);

// Generators build on 1, 2, 3 and 4 times this power of two, which is 1 in any format that reaches 4.
constexpr double small_step(const Format& format) {
  return power_of_two(std::min(0, format.max_exponent() - 2));
}

// Stores the nearest finite value, or a NaN or an infinity as such.
void store(Tensor& tensor, int64_t index, double value);

// Stores what `draw` returns in each element, from the first to the last.
template <class Draw>
void store_each(Tensor& tensor, Draw draw) {
  for (int64_t i = 0; i < tensor.size(); ++i) store(tensor, i, draw());
}

// The value that lies `steps` codes further from zero than the one nearest to `value`.
double neighbour(double value, const Format& format, int steps);

// Halfway between a magnitude and the next, even past the largest.
constexpr double midpoint_above(const Format& format, int64_t magnitude) {
  return (magnitude_value(format, magnitude) + magnitude_value(format, magnitude + 1)) / 2;
}

Code random_finite_code(const Format& format, Random& random);

// A full-precision number from 2^least up to 2^(most + 1).
double random_magnitude(Random& random, int least, int most);

// Returns a code of each class that a scale of this format can have beside the ordinary ones: zeros, the ends
// of its range, a negative number, and what is not finite.
std::vector<Code> special_scale_codes(const Format& format);

// A block whose extents may be kWhole, for the whole of that dimension.
inline constexpr int64_t kWhole = 0;
Block resolved(Block block, const Shape& data);

}  // namespace fpconform
