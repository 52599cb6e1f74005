#include "bringup/qualify/samples.h"

#include <cmath>

#include "cases/values.h"

namespace fpconform {
namespace {

enum class Mix : uint8_t {
  any,         // codes of every size
  alike,       // all have one size, so that the sum carries
  cancelling,  // two large products that cancel, which lays the alignment bare
  sparse,      // a few terms, which shows which positions are added together
  tiny,        // subnormals and their neighbours
  nonfinite
};
constexpr std::array kMixes{Mix::any,        Mix::any,        Mix::alike,      Mix::alike,
                            Mix::cancelling, Mix::cancelling, Mix::cancelling, Mix::sparse,
                            Mix::sparse,     Mix::tiny,       Mix::nonfinite};

void draw_element(Tensor& operand, int64_t index, Mix mix, Random& random) {
  const Format& format = operand.format();
  if (mix == Mix::alike) {
    store(operand, index, random_magnitude(random, 0, 1));
  } else if (mix == Mix::tiny) {
    store(operand, index,
          random.either_sign(magnitude_value(format, random.below(2 << format.fraction_bits))));
  } else if (mix == Mix::nonfinite && format.bits() == 8 && random.below(6) == 0) {
    // A format without infinities gets its NaN.
    store(operand, index, random.either_sign(INFINITY));
  } else {
    operand.set_code(index, random_finite_code(format, random));
  }
}

void draw_operands(Tensor& a, Tensor& b, int64_t row, Random& random) {
  const Mix mix = kMixes[random.below(kMixes.size())];
  // Most samples end early, so that they lie within one instruction of any depth from 16 up.
  const int64_t used = std::min<int64_t>(a.spec().columns(), 16 << random.below(4));
  const int64_t first = row * a.spec().columns();
  const bool is_sparse = mix == Mix::sparse || mix == Mix::nonfinite;
  for (int64_t term = 0; term < (is_sparse ? 4 : used); ++term) {
    const int64_t at = first + (is_sparse ? random.below(used) : term);
    draw_element(a, at, mix, random);
    draw_element(b, at, mix, random);
  }
  if (mix != Mix::cancelling) return;
  for (const double sign : {1, -1}) {
    const int64_t at = first + random.below(used);
    store(a, at, sign * 1e9);
    store(b, at, 1e9);
  }
}

void draw_scales(Tensor& scales, int64_t row, int spread, Random& random) {
  for (int64_t block = 0; block < scales.spec().columns(); ++block) {
    store(scales, (row * scales.spec().columns()) + block,
          spread == 0 ? 1 : random_magnitude(random, -spread, spread));
  }
}

}  // namespace

void draw_sample(Problem& matmul, int64_t row, Random& random) {
  Tensor& a = matmul.input("a");
  Tensor& b = matmul.input("b");
  draw_operands(a, b, row, random);
  const int spread = std::array{0, 2, 6, 20}[random.below(4)];
  for (const char* name : {"scale_a", "scale_b"}) {
    if (matmul.find_input(name) != nullptr) draw_scales(matmul.input(name), row, spread, random);
  }
  if (matmul.find_input("c") == nullptr || random.below(3) == 0) return;
  // From far below the largest product to far above it.
  double largest = 0x1p-20;
  for (int64_t at = row * a.spec().columns(); at < (row + 1) * a.spec().columns(); ++at) {
    if (const double product = std::abs(a.value(at) * b.value(at)); std::isfinite(product))
      largest = std::max(largest, product);
  }
  Tensor& c = matmul.input("c");
  store(c, (row * c.spec().columns()) + row, random.either_sign(largest * random_magnitude(random, -28, 26)));
}

}  // namespace fpconform
