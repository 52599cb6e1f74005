#pragma once

// Everything that is known about a GPU is a row of one table. Nothing is inferred from its name.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fpconform::gpu {

enum class Vendor : uint8_t { amd, nvidia };

enum class Operands : uint8_t { fp8, any, fp4 };

// An instruction may take the random bits that a case gives, or leave open how it uses them.
enum class Stochastic : uint8_t { none, any_bits, seeded };

struct MatrixInstruction {
  std::string_view kernel;  // in reports, the operand types follow: mfma_16x16x32_fp8_bf8
  int tile_columns = 16;    // every tile has 16 rows
  int scale_block = 0;      // the K positions under one scale; 0 if scales are applied in software
  Operands operands = Operands::fp8;
  std::string_view scales = "e8m0";
  std::string_view accumulator;  // if it is not the target's
};

struct Target {
  Vendor vendor;
  std::vector<std::string_view> names;  // the first is the one whose kernels the emulator builds
  std::string_view family;
  int lanes;
  bool fnuz = false;         // its FP8 formats are not those of OCP
  bool mx_formats = false;   // some instruction of the chip takes FP6, FP4 and E8M0
  bool mx_converts = false;  // the kernels convert FP6, FP4 and E8M0 too
  bool mx_quantizer = false;
  Stochastic stochastic = Stochastic::none;
  bool dot2 = false;
  bool weights_by_dot2 = false;  // 4-bit weights are rounded and go through dot2, not through f32 FMAs
  std::vector<MatrixInstruction> instructions;
  std::string_view accumulator;
  int promote_every = 0;                           // the kernels move a narrow unit's sum to f32 this often
  std::string_view assumption;                     // where the accumulator is not known from measurements
  std::vector<std::string_view> library_scalings;  // the scalings that cuBLASLt documents here

  std::string fp8() const { return fnuz ? "e4m3fnuz" : "e4m3"; }
  std::string bf8() const { return fnuz ? "e5m2fnuz" : "e5m2"; }
};

std::span<const Target> targets();

// Null if the table has no such target.
const Target* find_target(Vendor vendor, std::string_view name);

// "gfx942, gfx950, ..."
std::string target_names(Vendor vendor);

// Patterns of the cases that the target's instructions are documented to support.
std::vector<std::string> documented_cases(const Target& target);

// Patterns of the cases with a format that no instruction of the target takes.
std::vector<std::string> cases_beyond_hardware(const Target& target);

}  // namespace fpconform::gpu
