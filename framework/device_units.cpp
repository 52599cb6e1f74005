#include "framework/device_units.h"

#include <algorithm>
#include <array>
#include <utility>

#include "framework/accumulator.h"
#include "framework/problem.h"

namespace fpconform {
namespace {

struct DeviceUnits {
  std::string_view device;
  std::string_view sixteen_bit;
  std::string_view fp8;            // as the vendor's matmul library uses it
  std::string_view fp4;            // without such a unit, the operands are widened to 16 bits
  std::string_view fp8_attention;  // attention kernels do not promote their sums
};

// Ampere's 16-bit unit stands for NVIDIA's later ones, since it keeps the fewest bits in the shortest steps.
// Blackwell takes FP4 on its FP8 unit too, which keeps fewer bits than its FP4 one. The 16-bit unit of CDNA5
// has not been measured, so it is granted the least accurate one that has.
constexpr std::array<DeviceUnits, 12> kDeviceUnits{{
    {"sm_89", "ampere", "ada-fp8:128", "ampere", "ada-fp8"},
    {"sm_90", "ampere", "hopper-fp8:128", "ampere", "hopper-fp8"},
    {"sm_100", "ampere", "blackwell-fp8", "blackwell-fp8", "blackwell-fp8"},
    {"sm_103", "ampere", "blackwell-fp8", "blackwell-fp8", "blackwell-fp8"},
    {"sm_120", "ampere", "blackwell-fp8", "blackwell-fp8", "blackwell-fp8"},
    {"sm_121", "ampere", "blackwell-fp8", "blackwell-fp8", "blackwell-fp8"},
    {"gfx942", "cdna3", "cdna3", "cdna3", "cdna3"},
    {"gfx950", "cdna3", "cdna4", "cdna4", "cdna4"},
    {"gfx1200", "rdna4", "rdna4", "rdna4", "rdna4"},
    {"gfx1201", "rdna4", "rdna4", "rdna4", "rdna4"},
    {"gfx1250", "volta", "cdna5-assumed", "cdna5-assumed", "cdna5-assumed"},
    {"gfx1251", "volta", "cdna5-assumed", "cdna5-assumed", "cdna5-assumed"},
}};

}  // namespace

OperandKind operand_kind(const Problem& problem) {
  for (const auto& [left, right] : {std::pair{"a", "b"}, {"q", "k"}, {"q", "k_cache"}}) {
    if (problem.find_input(left) == nullptr || problem.find_input(right) == nullptr) continue;
    const Format& first = problem.input(left).format();
    const Format& second = problem.input(right).format();
    const int bits = std::max(first.bits(), second.bits());
    if (bits > 16 || (first.is_integer() && second.is_integer())) return OperandKind::wide;
    if (bits == 16) return OperandKind::sixteen_bit;
    if (problem.find_input("q") != nullptr) return OperandKind::fp8_attention;
    return bits == 4 ? OperandKind::fp4 : OperandKind::fp8;
  }
  return OperandKind::wide;
}

std::optional<Accumulator> device_unit(std::string_view device, OperandKind operands) {
  const auto* const units = std::ranges::find(kDeviceUnits, normalized(device), &DeviceUnits::device);
  if (units == kDeviceUnits.end()) return std::nullopt;
  switch (operands) {
    case OperandKind::sixteen_bit: return parse_accumulator(units->sixteen_bit);
    case OperandKind::fp8: return parse_accumulator(units->fp8);
    case OperandKind::fp4: return parse_accumulator(units->fp4);
    case OperandKind::fp8_attention: return parse_accumulator(units->fp8_attention);
    default: return Accumulator{};
  }
}

}  // namespace fpconform
