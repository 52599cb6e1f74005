// The time of one call of the testbench kit's C functions, on random codes.

#include "fpconform/testbench.h"

#include <benchmark/benchmark.h>

#include <array>
#include <random>
#include <string>
#include <vector>

namespace {

struct Subject {
  const char* name;
  const char* settings;
};

constexpr std::array kSubjects{
    Subject{"convert/f32-e4m3", ""},
    Subject{"convert/f32-e5m2", "rounding=stochastic random_bits=16"},
    Subject{"add/e4m3", ""},
    Subject{"fma/f32", ""},
    Subject{"gelu-erf/e5m2", ""},
    Subject{"matmul/e5m2-e5m2-f16", "accumulator.terms=2 accumulator.format=f16"},
    Subject{"matmul/e4m3-e4m3-f32", "accumulator=hopper-fp8"},
    Subject{"matmul/e4m3-e4m3-f32", "accumulator.terms=32"},
    Subject{"matmul/e5m2-e5m2-f32", "accumulator.terms=32"},
    Subject{"matmul/bf16-bf16-f32", "accumulator.terms=16"},
    Subject{"matmul/e2m1-e2m1-f32", "accumulator=blackwell-fp4"},
    Subject{"matmul/e4m3-e4m3-f32", "accumulator=cdna4"},
};

using Words = std::array<uint32_t, FPCONFORM_VECTOR_BITS / 32>;

// A NaN among the factors would let a dot product skip its sum, so the bytes of a NaN's exponent are avoided.
std::vector<Words> random_operands(fpconform_instruction instruction) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): each run measures the same inputs.
  const bool is_dot = fpconform_terms(instruction) != 0;
  const uint32_t mask = is_dot || fpconform_operand_bits(instruction, 0) == 32 ? UINT32_MAX : 0xff;
  std::vector<Words> operands(1024);
  for (Words& words : operands) {
    for (uint32_t& word : words) {
      word = static_cast<uint32_t>(random()) & mask;
      for (int byte = 0; is_dot && byte < 32; byte += 8)
        word ^= ((word >> byte) & 0x7c) == 0x7c ? 4U << byte : 0;
    }
  }
  return operands;
}

void call(benchmark::State& state, const Subject& subject) {
  fpconform_instruction instruction = fpconform_open(subject.name, subject.settings);
  if (instruction == nullptr) return state.SkipWithError(fpconform_error());
  const std::vector<Words> operands = random_operands(instruction);
  const bool is_dot = fpconform_terms(instruction) != 0;
  const bool is_conversion = std::string(subject.name).starts_with("convert");
  size_t at = 0;
  uint32_t flags = 0;
  for ([[maybe_unused]] auto turn : state) {
    const Words& a = operands[at];
    const Words& b = operands[at = (at + 1) % operands.size()];
    if (is_dot) {
      fpconform_dot(instruction, a.data(), b.data(), 0x3c00, &flags);
    } else if (is_conversion) {
      fpconform_convert(instruction, a[0], b[0], &flags);
    } else {
      fpconform_elementwise(instruction, a[0], a[1], b[0], &flags);
    }
  }
  if (flags == FPCONFORM_FAILED) state.SkipWithError(fpconform_error());
  state.counters["terms"] = fpconform_terms(instruction);
  fpconform_close(instruction);
}

}  // namespace

int main(int argc, char** argv) {
  for (const Subject& subject : kSubjects) {
    // NOLINTNEXTLINE(readability-redundant-string-cstr): older releases take only a pointer.
    benchmark::RegisterBenchmark((std::string(subject.name) + " " + subject.settings).c_str(), call, subject);
  }
  benchmark::Initialize(&argc, argv);
  return benchmark::RunSpecifiedBenchmarks() == 0 ? 1 : 0;
}
