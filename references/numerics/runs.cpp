#include "references/numerics/runs.h"

#include <cstring>
#include <tuple>

#include "framework/parallel.h"
#include "references/numerics/lanes.h"
#include "references/numerics/rounding.h"
#include "references/numerics/vectors.h"

namespace fpconform {
namespace {

template <class Word, class Value, class Map>
void map_words(const std::byte* words, int64_t count, Value* values, Map map) {
  vectorized([=] {
    for (int64_t i = 0; i < count; ++i) {
      Word word;
      std::memcpy(&word, words + (i * sizeof word), sizeof word);
      values[i] = map(static_cast<int32_t>(word));
    }
  });
}

template <class Value, class Map>
void map_codes(const Tensor& tensor, int64_t first, int64_t count, Value* values, Map map) {
  const int width = tensor.format().bytes();
  const std::byte* const words = tensor.bytes().data() + (first * width);
  if (width == 1) return map_words<uint8_t>(words, count, values, map);
  if (width == 2) return map_words<uint16_t>(words, count, values, map);
  map_words<uint32_t>(words, count, values, map);
}

// Holds a format's masks and limits as 32-bit integers, which is what the lanes hold.
struct Fields {
  explicit Fields(const Format& format)
      : magnitude(static_cast<int32_t>(format.magnitude_mask())),
        sign(static_cast<int32_t>(format.sign_mask())),
        largest(static_cast<int32_t>(format.max_code())),
        last_number(largest + (format.has_infinity() ? 1 : 0)),
        lone_nan(format.specials == Specials::nan_at_negative_zero ? sign : -1) {}

  bool is_nan(int32_t code) const { return (code & magnitude) > last_number || code == lone_nan; }

  int32_t magnitude;
  int32_t sign;
  int32_t largest;
  int32_t last_number;
  int32_t lone_nan;
};

template <class Word>
void encode_ieee(const double* values, int64_t count, const Format& format, std::byte* words) {
  const int dropped = 52 - format.fraction_bits;
  const auto shifted = [dropped](double size) { return std::bit_cast<uint64_t>(size) >> dropped; };
  vectorized([=, spacing = Spacing(format), least_normal = power_of_two(format.min_exponent()),
              largest = max_value(format), implicit_bit = uint64_t{1} << format.fraction_bits,
              infinity = uint64_t{format.max_code()} + 1, nan = uint64_t{format.nan_code()}] {
    for (int64_t i = 0; i < count; ++i) {
      const double size = spacing.nearest(std::fabs(values[i]));
      // Adding the least normal value moves a subnormal's bits to where the fraction of that binade lies.
      const uint64_t subnormal = shifted(size + least_normal);
      const uint64_t finite =
          (size < least_normal ? subnormal : shifted(size) + implicit_bit) - shifted(least_normal);
      const uint64_t sign = std::bit_cast<uint64_t>(values[i]) >> 63 << ((8 * sizeof(Word)) - 1);
      const auto word =
          static_cast<Word>(std::isnan(values[i]) ? nan : (size <= largest ? finite : infinity) | sign);
      std::memcpy(words + (i * sizeof word), &word, sizeof word);
    }
  });
}

}  // namespace

void for_each_row(const TensorSpec& spec, const std::function<void(int64_t)>& visit) {
  const int64_t rows = spec.size() / spec.columns();
  const int64_t per_task = ceil_div(1 << 17, spec.columns());
  in_parallel(ceil_div(rows, per_task), [&](int64_t task) {
    for (int64_t row = task * per_task; row < std::min(rows, (task + 1) * per_task); ++row) visit(row);
  });
}

void decode_run(const Tensor& tensor, int64_t first, int64_t count, float* values) {
  const Format& format = tensor.format();
  if (format.is_codebook()) {
    const float* const entries = format.codebook.data();
    const auto mask = static_cast<int32_t>(format.magnitude_mask());
    if (format.codebook.size() == lanes::kTableSize)
      return lanes::look_up(entries, &tensor.bytes()[first], count, values);
    return map_codes(tensor, first, count, values, [=](int32_t code) { return entries[code & mask]; });
  }
  if (&format == &kI32 || &format == &kU32 || count < 8) {
    for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(tensor.value(first + i));
    return;
  }
  const int shift = kF32.fraction_bits - format.fraction_bits;
  if (&format == &kF32 || &format == &kBf16)
    return map_codes(tensor, first, count, values,
                     [shift](int32_t code) { return std::bit_cast<float>(code << shift); });
  const Fields fields(format);
  if (format.is_integer()) {
    const auto last_place = static_cast<float>(power_of_two(format.least_exponent()));
    return map_codes(tensor, first, count, values, [fields, last_place](int32_t code) {
      return static_cast<float>((code & fields.magnitude) - (code & fields.sign)) * last_place;
    });
  }
  // Processors convert f16 themselves. A format can go that way if its fields fit below f16's top binade,
  // which holds no numbers.
  if (format.sign_bits != 0 && format.fraction_bits <= kF16.fraction_bits &&
      format.max_exponent() + format.bias <= 2 * kF16.bias) {
    const int64_t done = lanes::decode_finite(
        {format.bytes(), kF16.fraction_bits - format.fraction_bits, fields.sign, fields.largest,
         fields.lone_nan, static_cast<float>(power_of_two(kF16.bias - format.bias))},
        &tensor.bytes()[first * format.bytes()], count, values);
    if (done == count) return;
    std::tie(first, count, values) = std::tuple(first + done, count - done, values + done);
  }
  const int32_t rebias = (kF32.bias - format.bias) << kF32.fraction_bits;
  const int32_t least_normal = 1 << format.fraction_bits;
  // Arithmetic on E8M0's least value, an f32 subnormal, would be slow.
  const auto least = std::bit_cast<int32_t>(static_cast<float>(magnitude_value(format, 0)));
  const auto quantum = static_cast<float>(magnitude_value(format, 1));
  map_codes(tensor, first, count, values, [=](int32_t code) {
    const int32_t magnitude = code & fields.magnitude;
    const auto subnormal = least | std::bit_cast<int32_t>(static_cast<float>(magnitude) * quantum);
    int32_t bits = magnitude < least_normal ? subnormal : (magnitude << shift) + rebias;
    bits = magnitude > fields.largest ? 0x7F800000 : bits;
    bits |= (code & fields.sign) != 0 ? INT32_MIN : 0;
    return std::bit_cast<float>(fields.is_nan(code) ? 0x7FC00000 : bits);
  });
}

void decode_groups(const Tensor& groups, int64_t first_group, int64_t group_size, int64_t first,
                   int64_t count, float* values) {
  const int64_t skipped = first / group_size;
  const int64_t used = ceil_div(first + count, group_size) - skipped;
  decode_run(groups, first_group + skipped, used, values);
  if (group_size == 1) return;
  // The groups' values lie at the front, so they are spread from the back.
  vectorized([=] {
    constexpr int64_t kAtOnce = 16;
    for (int64_t group = used - 1, end = count; group >= 0; --group) {
      const int64_t begin = std::max<int64_t>(((skipped + group) * group_size) - first, 0);
      const float value = values[group];
      for (; end - kAtOnce >= begin; end -= kAtOnce) std::fill_n(values + end - kAtOnce, kAtOnce, value);
      for (; end > begin; --end) values[end - 1] = value;
    }
  });
}

void encode_run(const double* values, int64_t count, Tensor& tensor, int64_t first) {
  const Format& format = tensor.format();
  std::byte* const words = tensor.bytes().data() + (first * format.bytes());
  if (&format == &kF32) return encode_ieee<uint32_t>(values, count, format, words);
  if (format.bits() == 16 && format.has_infinity())
    return encode_ieee<uint16_t>(values, count, format, words);
  for (int64_t i = 0; i < count; ++i) tensor.set_code(first + i, rounded_code(values[i], {&format}));
}

ProductCount count_products(const int16_t* a, const int16_t* b, int64_t depth) {
  return vectorized([=] {
    int64_t nonzero = 0;
    int16_t lowest = kNoBit;
    // A count of 16 bits lets the loop vectorize at full width, and holds only so many.
    for (int64_t first = 0; first < depth; first += INT16_MAX) {
      int16_t count = 0;
      for (int64_t k = first, end = std::min(depth, first + INT16_MAX); k < end; ++k) {
        const auto bit = static_cast<int16_t>(a[k] + b[k]);
        lowest = std::min(lowest, bit);
        count = static_cast<int16_t>(count + (bit < kNonzeroLimit ? 1 : 0));
      }
      nonzero += count;
    }
    return ProductCount{nonzero, lowest};
  });
}

void round_run(double* values, int64_t count, const Format& format) {
  vectorized([=, spacing = Spacing(format), largest = max_value(format)] {
    for (int64_t i = 0; i < count; ++i) {
      const double size = spacing.nearest(std::fabs(values[i]));
      values[i] =
          std::isnan(values[i]) ? values[i] : std::copysign(size <= largest ? size : kInfinity, values[i]);
    }
  });
}

}  // namespace fpconform
