#include "backends/gpu/targets.h"

#include <algorithm>

namespace fpconform::gpu {

// The build reads the lines with `.names` to learn which targets to compile for.
std::span<const Target> targets() {
  constexpr MatrixInstruction kMfma{"mfma_16x16x32"};
  constexpr MatrixInstruction kMma{"mma_m16n8k32", 8};
  using enum Operands;
  static const std::vector<Target> table{
      {.vendor = Vendor::amd,
       .names = {"gfx942"},
       .family = "CDNA3",
       .lanes = 64,
       .fnuz = true,
       .stochastic = Stochastic::any_bits,
       .dot2 = true,
       .instructions = {kMfma},
       .accumulator = "cdna3"},
      {.vendor = Vendor::amd,
       .names = {"gfx950"},
       .family = "CDNA4",
       .lanes = 64,
       .mx_formats = true,
       .mx_quantizer = true,
       .stochastic = Stochastic::any_bits,
       .dot2 = true,
       .instructions = {{"mfma_scale_16x16x128", 16, 32, any}, kMfma},
       .accumulator = "cdna4"},
      {.vendor = Vendor::amd,
       .names = {"gfx1201", "gfx1200"},
       .family = "RDNA4",
       .lanes = 32,
       .stochastic = Stochastic::any_bits,
       .dot2 = true,
       .weights_by_dot2 = true,
       .instructions = {{"wmma_16x16x16"}},
       .accumulator = "rdna4"},
      {.vendor = Vendor::amd,
       .names = {"gfx1250", "gfx1251"},
       .family = "CDNA5",
       .lanes = 32,
       .mx_formats = true,
       .mx_quantizer = true,
       .stochastic = Stochastic::any_bits,
       .instructions = {{"wmma_scale_16x16x128", 16, 32, any},
                        {"wmma_scale16_16x16x128", 16, 16, any},
                        {"wmma_scale16_ue4m3_16x16x128", 16, 16, fp4, "ue4m3"},
                        {"wmma_16x16x64"}},
       .accumulator = "cdna5-assumed",
       .assumption = "AMD has not published this accumulator. 13 bits inside a scale block and f32 between "
                     "blocks is an assumption."},
      {.vendor = Vendor::nvidia,
       .names = {"sm_89"},
       .family = "Ada",
       .lanes = 32,
       .instructions = {kMma},
       .accumulator = "ada-fp8",
       .promote_every = 128,
       .library_scalings = {"tensor"}},
      {.vendor = Vendor::nvidia,
       .names = {"sm_90"},
       .family = "Hopper",
       .lanes = 32,
       .instructions = {kMma},
       .accumulator = "fp8-via-fp16",
       .library_scalings = {"tensor", "row", "1x128", "1x128-128x128"}},
      {.vendor = Vendor::nvidia,
       .names = {"sm_100", "sm_103"},
       .family = "Blackwell",
       .lanes = 32,
       .mx_formats = true,
       .mx_converts = true,
       .mx_quantizer = true,
       .stochastic = Stochastic::seeded,
       .instructions = {kMma},
       .accumulator = "fp8-via-fp16",
       .library_scalings = {"tensor", "mx32", "nvfp4"}},
      {.vendor = Vendor::nvidia,
       .names = {"sm_120", "sm_121"},
       .family = "Blackwell",
       .lanes = 32,
       .mx_formats = true,
       .mx_converts = true,
       .mx_quantizer = true,
       .instructions = {{"mma_block_scale_m16n8k32", 8, 32, any},
                        {"mma_mxf4_m16n8k64", 8, 32, fp4, "e8m0", "blackwell-fp4"},
                        {"mma_nvf4_m16n8k64", 8, 16, fp4, "ue4m3", "blackwell-fp4"},
                        kMma},
       .accumulator = "blackwell-fp8",
       .library_scalings = {"tensor", "mx32", "nvfp4"}},
  };
  return table;
}

const Target* find_target(Vendor vendor, std::string_view name) {
  for (const Target& target : targets()) {
    if (target.vendor == vendor && std::ranges::count(target.names, name) != 0) return &target;
  }
  return nullptr;
}

std::string target_names(Vendor vendor) {
  std::string names;
  for (const Target& target : targets()) {
    if (target.vendor != vendor) continue;
    for (const std::string_view name : target.names) names.append(names.empty() ? "" : ", ").append(name);
  }
  return names;
}

std::vector<std::string> documented_cases(const Target& target) {
  std::vector<std::string> patterns{"matmul/*/absmax*"};
  const auto add = [&](std::initializer_list<std::string_view> parts) {
    std::string& pattern = patterns.emplace_back();
    for (const std::string_view part : parts) pattern += part;
  };
  for (const std::string& format : {target.fp8(), target.bf8()}) {
    add({"convert/f32-", format, "/rne-*"});
    add({"convert/", format, "-f32/rne-*"});
    for (const char* op : {"add/", "sub/", "mul/", "fma/"}) add({op, format, "/*"});
    if (target.instructions.empty()) continue;
    for (const std::string& other : {target.fp8(), target.bf8()}) add({"matmul/", format, "-", other, "-*"});
  }
  for (const MatrixInstruction& instruction : target.instructions) {
    if (instruction.operands == Operands::fp8) continue;
    const std::string scaling =
        instruction.scales == "ue4m3" ? "nvfp4" : "mx" + std::to_string(instruction.scale_block);
    add({"matmul/e2m1-e2m1-*/", scaling, "/*"});
    if (instruction.operands == Operands::fp4) continue;
    for (const char* narrow : {"e2m3", "e3m2", "e2m1"}) {
      add({"matmul/", narrow, "-*/", scaling, "/*"});
      for (const char* wide : {"e4m3", "e5m2"}) add({"matmul/", wide, "-", narrow, "-*/", scaling, "/*"});
    }
  }
  if (target.mx_quantizer) add({"quantize/*/mx32-*"});
  return patterns;
}

std::vector<std::string> cases_beyond_hardware(const Target& target) {
  std::vector<std::string> patterns{"*fnuz*"};
  if (target.fnuz) patterns = {"*e4m3-*", "*e4m3/*", "*e5m2-*", "*e5m2/*"};
  if (!target.mx_formats)
    patterns.insert(patterns.end(), {"*e2m1*", "*e2m3*", "*e3m2*", "*e8m0*", "*quantize/*/mx*"});
  return patterns;
}

}  // namespace fpconform::gpu
