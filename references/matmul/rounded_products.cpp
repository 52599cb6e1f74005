#include "references/matmul/rounded_products.h"

#include "framework/keys/matmul.h"
#include "references/numerics/runs.h"
#include "references/numerics/vectors.h"

namespace fpconform {

double error_of_rounded_products(const MatmulItem& item, int64_t row, int64_t column) {
  const Format& format = *item.declaration().matmul->products;
  double with_scales = 0;
  double without_scales = 0;
  double largest = 0;
  Run<float> a;
  Run<float> b;
  Run<float> scale_a;
  Run<float> scale_b;
  Run<double> bare;
  Run<double> scaled;
  for (int64_t first = 0; first < item.depth(); first += kRun) {
    const int64_t count = std::min(kRun, item.depth() - first);
    item.stored_a().decode(row, first, count, a.data(), scale_a.data());
    item.stored_b().decode(column, first, count, b.data(), scale_b.data());
    for (int64_t k = 0; k < count; ++k) {
      bare[k] = double{a[k]} * b[k];
      scaled[k] = bare[k] * scale_a[k] * scale_b[k];
    }
    round_run(bare.data(), count, format);
    round_run(scaled.data(), count, format);
    for (int64_t k = 0; k < count; ++k) {
      const double scale = double{scale_a[k]} * scale_b[k];
      const double term = double{a[k]} * b[k] * scale;
      with_scales += scaled[k] - term;
      without_scales += (bare[k] * scale) - term;
      largest = std::max(largest, std::fabs(term));
    }
  }
  // A way in which a product overflows gives no finite output. A detour through f32 takes about one product
  // in 2^13 or fewer to the other side of a tie.
  const auto size_of = [](double error) { return std::isfinite(error) ? std::fabs(error) : 0; };
  const double ties =
      2 + (static_cast<double>(item.depth()) * power_of_two(format.fraction_bits - kF32.fraction_bits));
  return std::max(size_of(with_scales), size_of(without_scales)) +
         (ties * rounding_error(2, format) * largest);
}

}  // namespace fpconform
