#include "references/numerics/vectors.h"

#include <hwy/targets.h>

#include <atomic>
#include <cstdlib>

#include "framework/platform/machine.h"
#include "framework/text.h"
#include "references/numerics/lanes.h"

namespace fpconform {
namespace {

// Returns the best set that the processor can have if its vectors turn out to be 64 bytes wide.
Vectors best_of_processor() {
#ifdef FPCONFORM_X86_VECTORS
  if (__builtin_cpu_supports("avx512vnni")) return Vectors::amx;
#endif
  return Vectors::avx512;
}

Vectors named_limit() {
  const char* const named = std::getenv("FPCONFORM_MAX_ISA");
  if (named == nullptr || *named == '\0') return Vectors::amx;
  const auto most = static_cast<Vectors>(
      parse_choice("FPCONFORM_MAX_ISA", named, {"sse4", "avx2", "avx512", "avx512-vnni", "amx"}));
#ifdef FPCONFORM_X86_VECTORS
  // Highway's better targets have the lower bits.
  if (most < Vectors::avx512) hwy::DisableTargets((most == Vectors::avx2 ? HWY_AVX2 : HWY_SSE4) - 1);
#endif
  return most;
}

std::atomic<Vectors>& allowed_vectors() {
  static std::atomic<Vectors> most = std::min(named_limit(), best_of_processor());
  return most;
}

}  // namespace

Vectors best_vectors() {
  const Vectors most = allowed_vectors().load(std::memory_order_relaxed);
  const int bytes = lanes::vector_bytes();
  if (bytes == 64) return most;
  return bytes == 32 ? Vectors::avx2 : Vectors::plain;
}

void limit_vectors(Vectors most) { allowed_vectors() = std::min(most, best_of_processor()); }

bool can_use_amx() {
  if (best_vectors() != Vectors::amx) return false;
  // Every processor with AMX has its bf16 products.
  static const bool is_granted = platform::request_matrix_tiles();
  return is_granted;
}

}  // namespace fpconform
