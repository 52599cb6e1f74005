#include "cases/matmul/aimed_sums.h"

#include <cmath>
#include <numeric>
#include <optional>

#include "cases/values.h"
#include "framework/accumulator.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

// No unit that aligns keeps a term that lies further below the largest.
constexpr int kWidestGap = kMostAlignmentBits + 4;

// A term that a sum should have. Its value is left * right * 2^exponent, as far as the formats hold that.
struct WantedTerm {
  int exponent;
  double left = 1;  // This carries the sign, and may be zero, infinite or NaN.
  double right = 1;
  bool wants_subnormal_factor = false;

  WantedTerm negated() const { return {exponent, -left, right, wants_subnormal_factor}; }
  double value() const { return left * right * power_of_two(exponent); }
};

struct Recipe {
  std::vector<WantedTerm> terms;
  // If this is set, the terms may be multiplied by any power of two, and the result is near
  // 2^result_exponent.
  std::optional<int> result_exponent;
};

struct ExponentRange {
  int least;
  int most;

  bool is_empty() const { return least > most; }
  ExponentRange operator&(const ExponentRange& other) const {
    return {std::max(least, other.least), std::min(most, other.most)};
  }
  ExponentRange operator-(int offset) const { return {least - offset, most - offset}; }
};

ExponentRange normal_exponents(const Format& format) {
  return {format.min_exponent(), format.max_exponent()};
}
ExponentRange all_exponents(const Format& format) {
  return {format.min_exponent() - format.fraction_bits, format.max_exponent()};
}
ExponentRange exponents_of_product(const ExponentRange& a, const ExponentRange& b) {
  return {a.least + b.least, a.most + b.most};
}

// Draws the terms of one sum.
class Recipes {
 public:
  Recipes(const Problem& problem, const StepFit& step, Random& random)
      : a_(problem.input("a").format()),
        b_(problem.input("b").format()),
        out_(*problem.outputs.front().format),
        step_(step),
        random_(random) {}

  Recipe draw(SumKind kind) {
    switch (kind) {
      case SumKind::ties: return perhaps_undone(tie());
      case SumKind::sticky: return perhaps_undone(sticky());
      case SumKind::cancellation: return cancellation();
      case SumKind::shifts: return perhaps_undone(shifts());
      case SumKind::overflow: return overflow();
      case SumKind::underflow: return underflow();
      default: return specials();
    }
  }

 private:
  bool one_in(int count) { return random_.below(count) == 0; }

  double significand(const Format& format) {
    const int64_t count = int64_t{1} << format.fraction_bits;
    const int64_t style = random_.below(4);
    if (style == 0) return 1;
    return 1 +
           (static_cast<double>(style == 1 ? count - 1 : random_.below(count)) / static_cast<double>(count));
  }
  WantedTerm power_at(int exponent) { return {exponent, random_.either_sign(1)}; }
  WantedTerm term_at(int exponent) {
    WantedTerm term = power_at(exponent);
    term.left *= significand(a_);
    term.right = significand(b_);
    return term;
  }

  // Returns the fraction bits of a result to aim at.
  int result_bits() {
    if (one_in(3)) return random_.between(kLeastAccumulatorBits, kF32.fraction_bits);
    return one_in(4) ? out_.fraction_bits : step_.result_bits;
  }
  // Returns how far below the largest term a small one lies: around the last aligned place, or anywhere.
  int gap() {
    if (step_.alignment_bits == 0 || one_in(3)) return random_.between(1, kWidestGap);
    return std::max(step_.alignment_bits + (one_in(4) ? random_.between(-12, -4) : random_.between(-3, 2)),
                    1);
  }

  // The second term is half of the first one's last place, or one and a half, or a quarter beside those.
  Recipe tie() {
    const WantedTerm large = one_in(3) ? power_at(0) : term_at(0);
    const int bits = result_bits();
    const int last_place = leading_bit(large.value()) - bits - (one_in(6) ? 1 : 0);
    constexpr std::array kInLastPlaces{0.5, 0.5, 0.5, 1.5, 1.5, 0.25, 0.75, 1.25};
    const double places = kInLastPlaces[random_.below(std::ssize(kInLastPlaces))];
    WantedTerm small = power_at(last_place + leading_bit(places));
    small.left *= places / power_of_two(leading_bit(places));
    return {{large, small}, 0};
  }

  // A term far below decides a tie, or makes an exact result inexact.
  Recipe sticky() {
    Recipe recipe = tie();
    const int below_tie = recipe.terms.back().exponent - 2;
    if (one_in(4)) recipe.terms.pop_back();
    int exponent = -gap();
    if (exponent > below_tie) exponent = below_tie - random_.between(0, 12);
    recipe.terms.push_back(random_.coin() ? power_at(exponent) : term_at(exponent));
    return recipe;
  }

  Recipe cancellation() {
    const int distance = gap();
    // Two small terms cancel beside a large one.
    if (one_in(6)) {
      const WantedTerm large = term_at(0);
      const WantedTerm small = term_at(-distance);
      return {{large, small, small.negated()}, 0};
    }
    const WantedTerm large = term_at(0);
    Recipe recipe{{large, large.negated()}, -distance};
    if (one_in(6)) {
      recipe.terms.back().right = significand(b_);
      recipe.result_exponent = 0;
    }
    for (int count = one_in(3) ? 2 : 1; count > 0; --count)
      recipe.terms.push_back(term_at(-distance - random_.between(0, count - 1)));
    return recipe;
  }

  // Several small terms lose bits to alignment, which add up to something that shows.
  Recipe shifts() {
    const int distance = gap();
    Recipe recipe{{term_at(0)}, 0};
    const bool is_one_sign = random_.coin();
    for (int count = one_in(3) ? random_.between(1, step_.terms + 1) : random_.between(1, 3); count > 0;
         --count) {
      WantedTerm& small = recipe.terms.emplace_back(term_at(-distance + random_.between(0, 2)));
      if (is_one_sign) small.left = std::copysign(small.left, recipe.terms[1].left);
    }
    // More large terms make the sum carry, so that it has more bits than the alignment keeps.
    for (int count = one_in(3) ? random_.between(1, 3) : 0; count > 0; --count) {
      WantedTerm& large = recipe.terms.emplace_back(term_at(0));
      large.left = std::copysign(large.left, recipe.terms.front().left);
    }
    return recipe;
  }

  // Taking the large term away again shows what an earlier step did to the small ones, even in a narrow
  // output.
  Recipe perhaps_undone(Recipe recipe) {
    if (!one_in(3)) return recipe;
    recipe.result_exponent = recipe.terms[1].exponent;
    recipe.terms.push_back(recipe.terms.front().negated());
    return recipe;
  }

  // The running sum is an f16, or has the range of f32.
  const Format& range_of_sum() { return one_in(&out_ == &kF16 ? 4 : 2) ? kF32 : kF16; }

  Recipe overflow() {
    const int top = range_of_sum().max_exponent();
    const int bits = result_bits();
    const WantedTerm beyond = term_at(top + random_.between(0, 3));
    const WantedTerm ordinary = term_at(random_.between(-4, 12));
    switch (random_.below(5)) {
      case 0: return {{beyond, beyond.negated(), ordinary}};
      case 1: {
        // A sum that has saturated can still change its sign.
        const WantedTerm further{beyond.exponent + 1, -beyond.left, beyond.right};
        return {{beyond, random_.coin() ? ordinary : further}};
      }
      case 2: {
        // These lie just below the first value that is too large.
        WantedTerm less = term_at(top - bits - random_.between(0, 2));
        const WantedTerm limit = power_at(top + 1);
        less.left = std::copysign(random_.coin() ? 1 : less.left, -limit.left);
        return {{limit, less}};
      }
      case 3: {
        // Only c can be the largest value itself.
        const WantedTerm largest{top, random_.either_sign(2 - power_of_two(-bits))};
        return {{largest, random_.coin() ? ordinary : power_at(top - bits - random_.between(0, 2))}};
      }
      default: {
        const WantedTerm half = term_at(top);
        return {{half, half, half.negated()}};
      }
    }
  }

  Recipe underflow() {
    const int bottom = range_of_sum().min_exponent();
    const int bits = result_bits();
    switch (random_.below(5)) {
      case 0: {
        // These lie eighths of a last place below the least normal value, where the rules of tininess differ.
        const WantedTerm least = power_at(bottom);
        const double eighths = random_.between(1, 7);
        return {{least,
                 {bottom - bits - 3 + leading_bit(eighths),
                  -least.left * eighths / power_of_two(leading_bit(eighths))}}};
      }
      case 1: {
        WantedTerm term = term_at(random_.between(-12, 0));
        term.wants_subnormal_factor = true;
        return {{term}};
      }
      case 2: {
        // Normal terms leave a subnormal difference.
        const WantedTerm term = term_at(bottom + random_.between(0, 3));
        return {{term, {term.exponent, -term.left, significand(b_)}}};
      }
      case 3: {
        const WantedTerm normal = term_at(bottom + random_.between(0, 2));
        return {{term_at(bottom - random_.between(1, 4)), normal}};
      }
      default: {
        Recipe recipe;
        const int depth = random_.coin() ? random_.between(1, bits) : bits + random_.between(0, 6);
        for (int count = random_.between(1, 3); count > 0; --count)
          recipe.terms.push_back(term_at(bottom - depth - random_.between(0, 1)));
        return recipe;
      }
    }
  }

  Recipe specials() {
    const WantedTerm ordinary = term_at(0);
    if (one_in(4)) return {{ordinary, ordinary.negated()}};
    Recipe recipe;
    for (int count = random_.between(1, 3); count > 0; --count) {
      constexpr std::array kFactors{0.0, 0.0, 1.0, 1.0, 1.0, kInfinity, kInfinity, kNan};
      const double left = kFactors[random_.below(std::ssize(kFactors))];
      const double right = random_.coin() ? 1 : kFactors[random_.below(std::ssize(kFactors))];
      recipe.terms.push_back({0, random_.either_sign(left), right});
    }
    return recipe;
  }

  const Format& a_;
  const Format& b_;
  const Format& out_;
  StepFit step_;
  Random& random_;
};

// Writes sums into the rows of a problem.
class SumWriter {
 public:
  SumWriter(Problem& problem, int64_t depth, int64_t step, Random& random)
      : a_(problem.input("a")),
        b_(problem.input("b")),
        c_(problem.find_input("c") == nullptr ? nullptr : &problem.input("c")),
        out_(*problem.outputs.front().format),
        depth_(depth),
        step_(step),
        random_(random) {
    std::ranges::fill(a_.bytes(), std::byte{0});
    std::ranges::fill(b_.bytes(), std::byte{0});
  }

  int64_t rows() const { return std::max(a_.spec().rows(), b_.spec().rows()); }

  // Returns false, having written nothing, if the formats do not reach the terms and `insists` is false.
  bool write(int64_t row, Recipe recipe, bool insists) {
    std::vector<WantedTerm>& terms = recipe.terms;
    std::optional<WantedTerm> c;
    if (c_ != nullptr && (std::ssize(terms) > depth_ || random_.below(8) != 0)) {
      const auto chosen = terms.begin() + random_.below(std::ssize(terms));
      c = *chosen;
      terms.erase(chosen);
    }
    if (std::ssize(terms) > depth_) {
      // A few terms are all needed, and many are all alike.
      if (depth_ < 4 && !insists) return false;
      terms.resize(static_cast<size_t>(depth_));
    }
    const std::optional<int> shift = shift_for(recipe, c);
    if (!shift && !insists) return false;
    // The other positions of B make short sums with the other rows of A.
    for (int64_t k = 0; k < depth_; ++k)
      set(b_, row, k, random_.either_sign(random_magnitude(random_, -2, -1)));
    write_products(row, terms, shift.value_or(0));
    set_c(row, c ? c->value() * power_of_two(shift.value_or(0)) : 0);
    return true;
  }

  // Every product and c are zeros, of one sign or of both.
  void write_zeros(int64_t row) {
    const int64_t signs = random_.below(3);
    const auto zero = [&] { return signs == 0 || (signs == 1 && random_.coin()) ? -0.0 : 0.0; };
    for (int64_t k = 0; k < depth_; ++k) {
      set(a_, row, k, zero());
      set(b_, row, k, 1);
    }
    set_c(row, zero());
  }

  // Fills every position. A mirrored row of A takes its first half away again, which leaves only what the
  // steps have lost. A row of one sign makes the sum grow, so that even a format of little range has it
  // round.
  void write_dense(int64_t row, bool is_mirrored, bool has_one_sign) {
    const int spread = random_.between(2, 18);
    const auto draw = [&](const Format& format) {
      const int top = format.max_exponent() <= 4 ? format.max_exponent() : std::max(2, format.min_exponent());
      const double size = random_magnitude(random_, std::max(all_exponents(format).least, top - spread), top);
      return has_one_sign ? size : random_.either_sign(size);
    };
    const int64_t half = (depth_ + 1) / 2;
    for (int64_t k = 0; k < half; ++k) {
      const double left = draw(a_.format());
      const double right = draw(b_.format());
      for (const int64_t place : {k, k + half}) {
        if (place >= depth_) continue;
        set(b_, row, place, right);
        const double other = is_mirrored ? -left : draw(a_.format());
        set(a_, row, place, place == k ? left : other);
      }
    }
    // One small product is left over, since a sum of exactly zero would take the reference's slowest path.
    if (depth_ >= 8) {
      set(a_, row, 0, 0x1p-5);
      set(b_, row, 0, 0x1p-5);
      set(a_, row, half, 0);
    }
    set_c(row, random_.either_sign(random_magnitude(random_, -8, 6)));
  }

 private:
  static void set(Tensor& tensor, int64_t row, int64_t k, double value) {
    const Format& format = tensor.format();
    if (!std::isfinite(value) && !format.has_nan()) value = 1;
    if (row < tensor.spec().rows()) store(tensor, (row * tensor.spec().columns()) + k, value);
  }

  void set_c(int64_t row, double value) {
    for (int64_t j = 0; c_ != nullptr && j < c_->spec().columns(); ++j) set(*c_, row, j, value);
  }

  // Returns the power of two that puts every term within its formats' reach, and mostly the result within
  // f16's.
  std::optional<int> shift_for(const Recipe& recipe, const std::optional<WantedTerm>& c) {
    ExponentRange reached = recipe.result_exponent ? ExponentRange{-300, 300} : ExponentRange{0, 0};
    ExponentRange normal = reached;
    for (const WantedTerm& term : recipe.terms) {
      reached = reached & (exponents_of_product(all_exponents(a_.format()), all_exponents(b_.format())) -
                           term.exponent);
      normal = normal & (exponents_of_product(normal_exponents(a_.format()), normal_exponents(b_.format())) -
                         term.exponent);
    }
    if (c) reached = reached & (all_exponents(c_->format()) - c->exponent);
    if (!recipe.result_exponent) return reached.is_empty() ? std::nullopt : std::optional(0);
    const ExponentRange in_f16 = ExponentRange{-13, 13} - *recipe.result_exponent;
    const ExponentRange in_output = normal_exponents(out_) - *recipe.result_exponent;
    const ExponentRange wanted = random_.below(4) == 0 ? in_output : in_f16;
    // The largest term is at 2^0, and a running sum of f16 should hold it if that can be.
    const ExponentRange all_in_f16 = wanted & ExponentRange{-300, 13};
    for (const ExponentRange& range :
         {reached & normal & all_in_f16, reached & all_in_f16, reached & wanted, reached & in_output}) {
      if (!range.is_empty()) return random_.between(range.least, range.most);
    }
    return std::nullopt;
  }

  // Returns the exponent of A's factor in a product.
  int exponent_in_a(const WantedTerm& term, int exponent) {
    const auto beside = [&](const ExponentRange& of_b) {
      return ExponentRange{exponent - of_b.most, exponent - of_b.least};
    };
    const Format& a = a_.format();
    const Format& b = b_.format();
    ExponentRange wanted = normal_exponents(a) & beside(normal_exponents(b));
    if (term.wants_subnormal_factor) {
      const auto subnormal = [](const Format& format) {
        return ExponentRange{all_exponents(format).least, format.min_exponent() - 1};
      };
      wanted = random_.coin() ? subnormal(a) & beside(normal_exponents(b))
                              : normal_exponents(a) & beside(subnormal(b));
    }
    // Factors of like size keep the sums with other rows within range.
    const ExponentRange balanced = wanted & ExponentRange{(exponent / 2) - 4, (exponent / 2) + 4};
    for (const ExponentRange& range : {balanced, wanted, all_exponents(a) & beside(all_exponents(b))}) {
      if (!range.is_empty()) return random_.between(range.least, range.most);
    }
    return exponent / 2;
  }

  // Half of the sums have all their terms but one within a step.
  std::vector<int64_t> positions_for(int64_t count) {
    std::vector<int64_t> positions(static_cast<size_t>(depth_));
    std::iota(positions.begin(), positions.end(), 0);
    const bool is_close = step_ >= count - 1 && depth_ >= step_ && random_.coin();
    if (is_close) std::ranges::rotate(positions, positions.begin() + (step_ * random_.below(depth_ / step_)));
    for (int64_t i = 0; i < count; ++i)
      std::swap(positions[i], positions[i + random_.below((is_close && i + 1 < count ? step_ : depth_) - i)]);
    if (count > 0) std::swap(positions[count - 1], positions[random_.below(count)]);
    return positions;
  }

  void write_products(int64_t row, const std::vector<WantedTerm>& terms, int shift) {
    const std::vector<int64_t> positions = positions_for(std::ssize(terms));
    std::vector<int> in_a;
    for (size_t i = 0; i < terms.size(); ++i) {
      const WantedTerm& term = terms[i];
      // Terms that are to cancel need the same factors, since a subnormal one is rounded.
      const auto alike = std::ranges::find(terms, term.exponent, &WantedTerm::exponent) - terms.begin();
      in_a.push_back(alike < std::ssize(in_a) ? in_a[alike] : exponent_in_a(term, term.exponent + shift));
      set(a_, row, positions[i], term.left * power_of_two(in_a.back()));
      set(b_, row, positions[i], term.right * power_of_two(term.exponent + shift - in_a.back()));
    }
  }

  Tensor& a_;
  Tensor& b_;
  Tensor* c_;
  const Format& out_;
  int64_t depth_;
  int64_t step_;
  Random& random_;
};

// A unit that applies block scales itself aligns by them too.
void vary_block_scales(Problem& problem, Random& random) {
  for (const char* name : {"scale_a", "scale_b"}) {
    if (problem.find_input(name) == nullptr || problem.input(name).spec().columns() == 1) continue;
    store_each(problem.input(name), [&] { return power_of_two(random.between(-3, 1)); });
  }
}

}  // namespace

void fill_aimed_sums(Problem& problem, SumKind kind, const StepFit& step, int64_t depth, Random& random) {
  constexpr int kMostAttempts = 24;
  SumWriter writer(problem, depth, step.terms, random);
  Recipes recipes(problem, step, random);
  if (kind == SumKind::dense) vary_block_scales(problem, random);
  const int64_t first_turn = random.below(6);
  for (int64_t row = 0; row < writer.rows(); ++row) {
    if (kind == SumKind::dense) {
      const int64_t turn = first_turn + row;
      writer.write_dense(row, turn % 3 == 0, turn % 2 == 0);
    } else if (kind == SumKind::specials && random.below(4) == 0) {
      writer.write_zeros(row);
    } else {
      int attempt = 1;
      while (!writer.write(row, recipes.draw(kind), attempt == kMostAttempts)) ++attempt;
    }
  }
}

}  // namespace fpconform
