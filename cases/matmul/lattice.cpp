#include "cases/matmul/lattice.h"

#include <cmath>
#include <numeric>

#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

double draw_element(const Format& format, const Lattice& lattice, Random& random) {
  const double magnitude = random.between(1, lattice.largest) * power_of_two(unit_exponent(format, lattice));
  return lattice.at_top ? magnitude : random.either_sign(magnitude);
}

// Both ends first, where off-by-one errors lie, and then the rest in random order.
std::vector<int64_t> visiting_order(int64_t first, int64_t end, Random& random) {
  std::vector<int64_t> order(static_cast<size_t>(end - first));
  std::iota(order.begin(), order.end(), first);
  std::ranges::rotate(order, order.end() - 1);
  for (size_t i = order.size(); i > 3; --i) {
    std::swap(order[i - 1], order[2 + static_cast<size_t>(random.below(static_cast<int64_t>(i) - 2))]);
  }
  return order;
}

}  // namespace

void draw_scales(DraftOperand& operand, Random& random, const ScaleSpread& spread) {
  Tensor* const scales = operand.scales();
  if (scales == nullptr) return;
  const int64_t groups = operand.groups();
  const bool fractions = spread.fractions && scales->format().fraction_bits > 0;
  // A fraction costs about as many bits as one more exponent.
  const int along_k = groups == 1 ? 0 : std::max(spread.along_k - (fractions ? 1 : 0), 0);
  const int base =
      std::max(scales->format().least_exponent() + (fractions ? 1 : 0),
               std::min(spread.base, scales->format().max_exponent() - spread.across_rows - along_k));
  int row_base = 0;
  for (int64_t i = 0; i < scales->size(); ++i) {
    const double before = i % groups == 0 ? 0 : scales->value(i - 1);
    double above = i < groups ? 0 : scales->value(i - groups);
    if (scales->size() == 1) above = 1;
    double scale = 0;
    // Where the spread leaves no other value, the last draw stands.
    for (int attempt = 0; attempt < 8 && (scale == 0 || scale == before || scale == above); ++attempt) {
      if (i % groups == 0) row_base = base + random.between(0, spread.across_rows);
      scale = power_of_two(row_base + random.between(0, along_k));
      if (fractions && random.coin()) scale *= 1.5;
    }
    store(*scales, i, scale);
  }
}

void draw_both_scales(MatmulDraft& draft, Random& random, const ScaleSpread& spread) {
  draw_scales(draft.a(), random, spread);
  draw_scales(draft.b(), random, spread);
}

int unit_exponent(const Format& format, const Lattice& lattice) {
  const int most = format.max_exponent() - 2;
  if (lattice.at_top) return most;
  return std::min(format.is_integer() ? 0 : std::max(-2, format.min_exponent()), most);
}

int last_place_exponent(const DraftOperand& operand, int64_t row, const Lattice& lattice) {
  int lowest = std::numeric_limits<int>::max();
  for (int64_t k = 0; k < operand.depth(); k += operand.block().columns) {
    lowest = std::min(lowest, lowest_bit(operand.scale_at(row, k)));
  }
  return lowest + unit_exponent(operand.format(), lattice);
}

void fill_lattice(MatmulDraft& draft, Random& random, const Lattice& lattice) {
  DraftOperand& a = draft.a();
  DraftOperand& b = draft.b();
  const int64_t end = std::min(lattice.end_k, a.depth());

  // What one last place of A at each K position can add to a sum, in that sum's last places.
  std::vector<double> price(static_cast<size_t>(end));
  for (int64_t j = 0; j < b.rows(); ++j) {
    const double per_last_place = power_of_two(-last_place_exponent(b, j, lattice));
    double scale = 0;
    for (int64_t k = lattice.first_k; k < end; ++k) {
      if (k == lattice.first_k || k % b.block().columns == 0) scale = b.scale_at(j, k);
      const double element = draw_element(b.format(), lattice, random);
      b.set(j, k, element);
      price[static_cast<size_t>(k)] =
          std::max(price[static_cast<size_t>(k)], std::fabs(element) * scale * per_last_place);
    }
  }

  const std::vector<int64_t> order = visiting_order(lattice.first_k, end, random);
  size_t turn = 0;
  for (int64_t i = 0; i < a.rows(); ++i) {
    const double per_last_place = power_of_two(-last_place_exponent(a, i, lattice));
    double budget = power_of_two(lattice.bits + 1) / lattice.headroom;
    for (size_t filled = 0; filled < order.size(); ++filled, ++turn) {
      const int64_t k = order[turn % order.size()];
      const double element = draw_element(a.format(), lattice, random);
      budget -= std::fabs(element) * a.scale_at(i, k) * per_last_place * price[static_cast<size_t>(k)];
      if (budget <= 0 && filled > 0) break;
      a.set(i, k, element);
    }
  }
}

}  // namespace fpconform
