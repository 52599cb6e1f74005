#include "tests/modules/independent_unit.h"

#include <algorithm>
#include <array>
#include <bit>
#include <boost/multiprecision/cpp_int.hpp>
#include <climits>
#include <random>
#include <span>
#include <utility>

namespace independent {
namespace {

struct Layout {
  int exponent_bits;
  int fraction_bits;
  bool has_infinity = true;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint32_t sign() const { return 1U << (exponent_bits + fraction_bits); }
};

Layout layout_named(const std::string& name) {
  static const std::map<std::string, Layout> layouts{{"f32", {8, 23}},        {"bf16", {8, 7}},
                                                     {"f16", {5, 10}},        {"e5m2", {5, 2}},
                                                     {"e4m3", {4, 3, false}}, {"e3m4ieee", {3, 4}}};
  return layouts.at(name);
}

enum class Kind : uint8_t { finite, infinite, nan };

// A finite value is `digits` times 2^last. A unit aligns it by `top`.
struct Number {
  Kind kind = Kind::finite;
  bool negative = false;
  uint64_t digits = 0;
  int last = 0;
  int top = 0;

  bool is_zero() const { return kind == Kind::finite && digits == 0; }
};

int width_of(uint64_t digits) { return 64 - std::countl_zero(digits); }

Number unpack(uint32_t code, const Layout& layout) {
  const uint32_t magnitude = code & (layout.sign() - 1);
  const auto field = static_cast<int>(magnitude >> layout.fraction_bits);
  const uint32_t fraction = magnitude & ((1U << layout.fraction_bits) - 1);
  const bool negative = (code & layout.sign()) != 0;
  if (layout.has_infinity ? field == (1 << layout.exponent_bits) - 1 : magnitude == layout.sign() - 1)
    return {fraction == 0 ? Kind::infinite : Kind::nan, negative};
  const int top = std::max(field, 1) - layout.bias();
  return {Kind::finite, negative, fraction + (field == 0 ? 0 : 1U << layout.fraction_bits),
          top - layout.fraction_bits, top};
}

// The number has been rounded to this layout.
uint32_t pack(const Number& number, const Layout& layout) {
  const uint32_t sign = number.negative ? layout.sign() : 0;
  if (number.kind == Kind::nan) return layout.sign() - 1;
  if (number.kind == Kind::infinite) return sign | (layout.sign() - (1U << layout.fraction_bits));
  if (number.digits == 0) return sign;
  const auto digits =
      static_cast<uint32_t>(number.digits << (number.last - number.top + layout.fraction_bits));
  return sign | ((static_cast<uint32_t>(number.top + layout.bias() - 1) << layout.fraction_bits) + digits);
}

Number flushed(Number number) {
  if (number.digits != 0 && number.last + width_of(number.digits) <= number.top) number.digits = 0;
  return number;
}

Number times(const Number& left, const Number& right) {
  Number product{std::max(left.kind, right.kind), left.negative != right.negative, left.digits * right.digits,
                 left.last + right.last, left.top + right.top};
  if (product.kind == Kind::infinite && (left.is_zero() || right.is_zero())) product.kind = Kind::nan;
  return product;
}

enum class Mode : uint8_t { even, away, zero, up, down, odd };

bool increments(Mode mode, bool negative, bool is_odd, bool guard, bool sticky) {
  switch (mode) {
    case Mode::even: return guard && (sticky || is_odd);
    case Mode::away: return guard;
    case Mode::zero: return false;
    case Mode::up: return (guard || sticky) && !negative;
    case Mode::down: return (guard || sticky) && negative;
    case Mode::odd: return (guard || sticky) && !is_odd;
  }
  return false;
}

// Moves the last place up to 2^last, and returns true if that lost a bit. `sticky` stands for bits further
// down.
bool shorten(Number& number, int last, Mode mode, bool sticky) {
  const int shift = std::clamp(last - number.last, 0, 63);
  const uint64_t lost = number.digits & ((uint64_t{1} << shift) - 1);
  const uint64_t half = (uint64_t{1} << shift) >> 1;
  const bool guard = (lost & half) != 0;
  sticky = sticky || (lost & ~half) != 0;
  number.digits >>= shift;
  number.last = std::max(number.last, last);
  if (increments(mode, number.negative, number.digits % 2 == 1, guard, sticky)) ++number.digits;
  return lost != 0;
}

// Adds in an integer that is wide enough, and keeps the top 60 bits. The last of those is sticky.
template <class Integer>
Number total_of(std::span<const Number> terms, int last) {
  Integer total = 0;
  for (const Number& term : terms) {
    if (term.digits == 0) continue;
    const Integer value = Integer(term.digits) << (term.last - last);
    total += term.negative ? Integer(-value) : value;
  }
  Number sum{.negative = total < 0, .last = last};
  if (sum.negative) total = -total;
  bool sticky = false;
  for (const int shift : {32, 1}) {
    for (; (total >> (59 + shift)) != 0; total >>= shift, sum.last += shift)
      sticky = sticky || (total & ((Integer(1) << shift) - 1)) != 0;
  }
  sum.digits = static_cast<uint64_t>(total) | (sticky ? 1 : 0);
  return sum;
}

struct Adder {
  Layout layout;
  int bits;
  Mode mode = Mode::even;
  bool flushes = false;
  bool saturates_up =
      false;  // These two are for an overflow toward plus infinity, and toward minus infinity.
  bool saturates_down = false;
  bool has_signed_zero = true;

  // `all_zero` says that the terms were zeros before they were aligned.
  Number add(std::span<const Number> terms, bool all_zero, bool sticky = false) const {
    Number special;
    int last = INT_MAX;
    int top = INT_MIN;
    for (const Number& term : terms) {
      if (term.kind == Kind::nan || (term.kind == Kind::infinite && special.kind == Kind::infinite &&
                                     special.negative != term.negative))
        return {Kind::nan};
      if (term.kind == Kind::infinite) special = term;
      if (term.digits == 0) continue;
      last = std::min(last, term.last);
      top = std::max(top, term.last + width_of(term.digits));
    }
    if (special.kind == Kind::infinite) return special;
    Number sum;
    if (last != INT_MAX) {
      __extension__ using Int128 = __int128;
      sum = top - last < 112 ? total_of<Int128>(terms, last)
                             : total_of<boost::multiprecision::int1024_t>(terms, last);
    }
    if (sum.digits != 0) return rounded(sum, sticky);
    const auto negatives = std::ranges::count(terms, true, &Number::negative);
    const bool are_alike = all_zero && (negatives == 0 || negatives == std::ssize(terms));
    return {.negative = has_signed_zero && (are_alike ? negatives != 0 : mode == Mode::down)};
  }

  Number rounded(Number sum, bool sticky = false) const {
    if (sum.kind != Kind::finite || sum.digits == 0) return sum;
    const int spare = 60 - width_of(sum.digits);
    sum.digits <<= spare;
    sum.last -= spare;
    sum.top = std::max(sum.last + 59, 1 - layout.bias());
    shorten(sum, sum.top - bits, mode, sticky);
    if (sum.digits >> (bits + 1) != 0)
      sum = {Kind::finite, sum.negative, sum.digits / 2, sum.last + 1, sum.top + 1};
    if (flushes) sum = flushed(sum);
    if (sum.digits == 0) return {.negative = sum.negative && has_signed_zero};
    if (sum.top <= layout.bias()) return sum;
    if (!(sum.negative ? saturates_down : saturates_up)) return {Kind::infinite, sum.negative};
    return {Kind::finite, sum.negative, (uint64_t{2} << bits) - 1, layout.bias() - bits, layout.bias()};
  }
};

class Unit {
 public:
  explicit Unit(const Description& keys)
      : operands(layout_named(keys.at("operands"))),
        out(layout_named(keys.at("out"))),
        terms(std::stoi(keys.at("terms"))),
        interval(std::stoi(keys.at("promote_every"))),
        alignment_(std::stoi(keys.at("alignment_bits"))),
        shares_sticky_(keys.at("shifted_out") == "shared-sticky"),
        aligns_addend_(keys.at("addend") == "with-products"),
        rounds_products_(keys.at("addend") == "after-rounding"),
        starts_from_c_(keys.at("c") == "first"),
        flushes_inputs_(keys.at("subnormals") == "flushed" || keys.at("subnormals") == "inputs-flushed") {
    static const std::map<std::string, Mode> modes{{"nearest-even", Mode::even}, {"nearest-away", Mode::away},
                                                   {"toward-zero", Mode::zero},  {"up", Mode::up},
                                                   {"down", Mode::down},         {"to-odd", Mode::odd},
                                                   {"dropped", Mode::zero},      {"floored", Mode::down},
                                                   {"rounded", Mode::even},      {"sticky", Mode::odd},
                                                   {"shared-sticky", Mode::zero}};
    shifting_ = modes.at(keys.at("shifted_out"));
    const Layout layout = layout_named(keys.at("format"));
    const Mode mode = modes.at(keys.at("rounding"));
    const auto saturates = [&](Mode toward_zero) {
      return keys.at("overflow") == "saturate" ||
             (keys.at("overflow") == "ieee" &&
              (mode == Mode::zero || mode == Mode::odd || mode == toward_zero));
    };
    adder_ = {layout,
              std::min(std::stoi(keys.at("result_bits")), layout.fraction_bits),
              mode,
              keys.at("subnormals") == "flushed" || keys.at("subnormals") == "results-flushed",
              saturates(Mode::down),
              saturates(Mode::up),
              keys.at("zero") == "ieee"};
  }

  Number operand(uint32_t code) const {
    return flushes_inputs_ ? flushed(unpack(code, operands)) : unpack(code, operands);
  }

  // Returns the code of an output. `c` may be null.
  uint32_t dot(std::span<const Number> a, std::span<const Number> b, const Number* c) {
    const Adder in_f32{{8, 23}, 23};
    const auto add_in_f32 = [&](const Number& left, const Number& right) {
      return in_f32.add(std::array{left, right}, left.is_zero() && right.is_zero());
    };
    const size_t length = interval == 0 ? a.size() : static_cast<size_t>(interval);
    Number total;
    for (size_t first = 0; first < a.size(); first += length) {
      Number sum;
      if (first == 0 && c != nullptr && starts_from_c_)
        sum = Adder{adder_.layout, adder_.layout.fraction_bits}.rounded(*c);
      const size_t end = std::min(first + length, a.size());
      for (size_t k = first; k < end; k += terms) {
        const size_t count = std::min<size_t>(terms, end - k);
        sum = step(a.subspan(k, count), b.subspan(k, count), sum);
      }
      total = first == 0 ? sum : add_in_f32(total, sum);
    }
    if (c != nullptr && !starts_from_c_) total = add_in_f32(total, *c);
    return pack(Adder{out, out.fraction_bits}.rounded(total), out);
  }

  Layout operands;
  Layout out;
  int terms;
  int interval;

 private:
  Number step(std::span<const Number> a, std::span<const Number> b, Number sum) {
    if (flushes_inputs_) sum = flushed(sum);
    // One zero of each sign stands for all of them.
    std::array<bool, 2> has_zero{};
    held_.clear();
    for (size_t k = 0; k < a.size(); ++k) {
      const Number product = times(a[k], b[k]);
      if (!product.is_zero() || !std::exchange(has_zero[product.negative ? 1 : 0], true))
        held_.push_back(product);
    }
    if (aligns_addend_) held_.push_back(sum);
    bool all_zero = std::ranges::all_of(held_, &Number::is_zero);
    const bool sticky = align() && shares_sticky_;
    if (rounds_products_) {
      const Number products = adder_.add(held_, all_zero, sticky);
      return adder_.add(std::array{products, sum}, products.is_zero() && sum.is_zero());
    }
    if (!aligns_addend_) held_.push_back(sum);
    all_zero = all_zero && sum.is_zero();
    return adder_.add(held_, all_zero, sticky);
  }

  // Returns true if a bit was lost.
  bool align() {
    int top = INT_MIN;
    for (const Number& term : held_) top = term.digits == 0 ? top : std::max(top, term.top);
    bool has_lost = false;
    for (Number& term : held_) {
      if (alignment_ != 0 && term.digits != 0)
        has_lost = shorten(term, top - alignment_, shifting_, false) || has_lost;
    }
    return has_lost;
  }

  int alignment_;
  bool shares_sticky_;
  bool aligns_addend_;
  bool rounds_products_;
  bool starts_from_c_;
  bool flushes_inputs_;
  Mode shifting_ = Mode::zero;
  Adder adder_{};
  std::vector<Number> held_;
};

// Draws a code whose fraction has few bits, or nearly all, or any.
uint32_t draw_code(const Layout& layout, std::mt19937_64& random) {
  const auto any = static_cast<uint32_t>(random()) & ((2 * layout.sign()) - 1);
  const uint32_t fraction = (1U << layout.fraction_bits) - 1;
  const uint32_t one_bit = 1U << (random() % layout.fraction_bits);
  const std::array choices{any, any & ~fraction, any & ~fraction, (any & ~fraction) | one_bit,
                           any | fraction};
  return choices[random() % choices.size()];
}

}  // namespace

std::vector<uint32_t> multiply(const Description& description, const Matrices& matrices) {
  Unit unit(description);
  const auto unpacked = [&](const std::vector<uint32_t>& codes) {
    std::vector<Number> numbers(codes.size());
    std::ranges::transform(codes, numbers.begin(), [&](uint32_t code) { return unit.operand(code); });
    return numbers;
  };
  const std::vector<Number> a = unpacked(matrices.a);
  const std::vector<Number> b = unpacked(matrices.b);
  const Layout of_c = layout_named(matrices.c.empty() ? "f32" : matrices.format_of_c);
  const auto depth = static_cast<size_t>(matrices.depth);
  std::vector<uint32_t> outputs;
  for (size_t i = 0; i < a.size(); i += depth) {
    for (size_t j = 0; j < b.size(); j += depth) {
      const Number c = matrices.c.empty() ? Number{} : unpack(matrices.c[outputs.size()], of_c);
      outputs.push_back(unit.dot(std::span(a).subspan(i, depth), std::span(b).subspan(j, depth),
                                 matrices.c.empty() ? nullptr : &c));
    }
  }
  return outputs;
}

bool differ_on_some_sum(const Description& first, const Description& second, int attempts, uint64_t seed) {
  std::array units{Unit(first), Unit(second)};
  std::mt19937_64 random(seed);
  const Layout& out = units[0].out;
  const int terms = std::max(units[0].terms, units[1].terms);
  const int interval = std::max(units[0].interval, units[1].interval);
  std::vector<Number> a;
  std::vector<Number> b;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    const size_t depth = attempt % 16 == 0 ? (2 * interval) + 4 : terms * (1 + (random() % 3));
    std::vector<std::array<uint32_t, 3>> products(1 + (random() % 4));
    for (auto& [k, left, right] : products) {
      k = static_cast<uint32_t>(random() % depth);
      left = draw_code(units[0].operands, random);
      right = draw_code(units[0].operands, random);
    }
    if (random() % 2 == 0)
      products.push_back({static_cast<uint32_t>(random() % depth), products[0][1] ^ units[0].operands.sign(),
                          products[0][2]});
    const Number c = unpack(draw_code(out, random), out);
    const bool has_c = random() % 2 == 0;
    std::array<Number, 2> results;
    for (size_t which = 0; which < 2; ++which) {
      a.assign(depth, {});
      b.assign(depth, {});
      for (const auto& [k, left, right] : products) {
        a[k] = units[which].operand(left);
        b[k] = units[which].operand(right);
      }
      results[which] = unpack(units[which].dot(a, b, has_c ? &c : nullptr), out);
    }
    // The sign of a zero is the unit's own only where no addition in f32 follows.
    const bool is_one_chain =
        (interval == 0 || std::cmp_less_equal(depth, units[0].interval == 0 ? depth : units[0].interval)) &&
        (!has_c || first.at("c") == "first");
    if (results[0].is_zero() && results[1].is_zero() && !is_one_chain) continue;
    if (results[0].kind != Kind::nan || results[1].kind != Kind::nan) {
      if (pack(results[0], out) != pack(results[1], out)) return true;
    }
  }
  return false;
}

}  // namespace independent
