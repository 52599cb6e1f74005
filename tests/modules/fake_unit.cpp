// With FAKE_UNIT, the matrix instructions of a stand-in runtime give the very bits of that model.

#include <bit>

#include "backends/gpu/emulator/wave.h"
#include "references/units/unit.h"
#include "tests/modules/fake_gpu.h"

namespace fpconform::fake {
namespace {

using gpu::emulator::Line;

UnitOperand part_of(const Line& line, size_t first, size_t count) {
  return {&parse_format(line.format), std::span(line.elements).subspan(first, count),
          line.scales.empty() ? std::span<const double>{} : std::span(line.scales).subspan(first, count),
          &parse_format(line.scale_format)};
}

bool has_scales_of_16(const Line& line) {
  for (size_t k = 0; k < line.scales.size(); k += 32) {
    if (std::bit_cast<uint64_t>(line.scales[k]) != std::bit_cast<uint64_t>(line.scales[k + 16])) return true;
  }
  return false;
}

float inner_product(const Accumulator& named, const Line& a, const Line& b, float c) {
  // Only NVIDIA's instructions for packed FP4 are 64 deep and take scales. No other model takes them per 16.
  const bool is_fp4 = a.scales.size() == 64;
  const size_t step = !is_fp4 && (has_scales_of_16(a) || has_scales_of_16(b)) ? 16 : a.elements.size();
  static const Accumulator fp4_unit = parse_accumulator("blackwell-fp4");
  auto sum = std::bit_cast<Code>(c);
  for (size_t k = 0; k < a.elements.size(); k += step)
    sum = run_unit(is_fp4 ? fp4_unit : named, part_of(a, k, step), part_of(b, k, step), sum);
  return std::bit_cast<float>(sum);
}

}  // namespace

void use_named_unit() {
  if (const std::string name = setting("FAKE_UNIT"); !name.empty())
    gpu::emulator::use_inner_product(std::bind_front(inner_product, parse_accumulator(name)));
}

}  // namespace fpconform::fake
