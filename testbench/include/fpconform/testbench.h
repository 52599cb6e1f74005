/* fpconform's references as plain C functions from bits to bits, for testbenches. docs/testbenches.md is the
 * manual, and fpconform_pkg.sv imports these functions through SystemVerilog's DPI.
 *
 * A code lies in the low bits of its word. No function throws, aborts, prints or changes the floating-point
 * environment, and several threads may use one instruction at once. */
#ifndef FPCONFORM_TESTBENCH_H
#define FPCONFORM_TESTBENCH_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef _WIN32
#define FPCONFORM_TESTBENCH __attribute__((visibility("default")))
#elif defined(FPCONFORM_BUILDS_TESTBENCH)
#define FPCONFORM_TESTBENCH __declspec(dllexport)
#else
#define FPCONFORM_TESTBENCH
#endif

enum {
  /* The exception flags have the bits of RISC-V's fflags. */
  FPCONFORM_INEXACT = 1,
  FPCONFORM_UNDERFLOW = 2,
  FPCONFORM_OVERFLOW = 4,
  FPCONFORM_DIVIDE_BY_ZERO = 8,
  FPCONFORM_INVALID = 16,
  /* A call that fails gives this in place of flags, which no design's equal. fpconform_error says why. */
  FPCONFORM_FAILED = 128,
  /* A check takes this in place of the flags of a design that has none. */
  FPCONFORM_NO_FLAGS = 256,
  /* The elements of one operand of a dot product fill at most this many bits. */
  FPCONFORM_VECTOR_BITS = 2048
};

typedef void* fpconform_instruction;

/* `name` is an operation and its formats, with the result's last: "convert/f32-e4m3", "fma/e5m2",
 * "mul/e4m3-bf16" or "matmul/e4m3-e4m3-f32". `settings` has KEY=VALUE between blanks, with double quotes
 * around a value that holds one. The keys are rounding, overflow, random_bits, terms, scale_format, block,
 * like, declare (a file), and those of the declaration. Returns null if something is wrong. */
FPCONFORM_TESTBENCH fpconform_instruction fpconform_open(const char* name, const char* settings);
FPCONFORM_TESTBENCH void fpconform_close(fpconform_instruction instruction);

/* Says why this thread's last failed call failed. The text lasts until another one does. */
FPCONFORM_TESTBENCH const char* fpconform_error(void);

/* Returns the count of products in a dot product, and 0 for any other instruction. */
FPCONFORM_TESTBENCH uint32_t fpconform_terms(fpconform_instruction instruction);
/* Returns the width of a whole operand, counted from 0 in the order of the calls below, or 0 past the last.
 */
FPCONFORM_TESTBENCH uint32_t fpconform_operand_bits(fpconform_instruction instruction, uint32_t operand);

/* Each of these returns one right result, and stores its flags unless `flags` is null. */

/* `random` is read only under rounding=stochastic. */
FPCONFORM_TESTBENCH uint32_t fpconform_convert(fpconform_instruction instruction, uint32_t x, uint32_t random,
                                               uint32_t* flags);
/* Operands past the function's last are ignored. */
FPCONFORM_TESTBENCH uint32_t fpconform_elementwise(fpconform_instruction instruction, uint32_t a, uint32_t b,
                                                   uint32_t c, uint32_t* flags);
/* Gives c + a[0] * b[0] + a[1] * b[1] + ... as the declared unit does. The codes of `a` and `b` are packed
 * without gaps, from the lowest bit of the first byte on, so those of FP8 are an array of bytes. */
FPCONFORM_TESTBENCH uint32_t fpconform_dot(fpconform_instruction instruction, const void* a, const void* b,
                                           uint32_t c, uint32_t* flags);
/* The scales have a byte for each block. */
FPCONFORM_TESTBENCH uint32_t fpconform_scaled_dot(fpconform_instruction instruction, const void* a,
                                                  const void* b, uint32_t c, const void* scale_a,
                                                  const void* scale_b, uint32_t* flags);

/* Several results may be right, such as every NaN. So these judge a design's result and flags. They return ""
 * if both are right. Otherwise they say what is wrong, or why the call failed, as fpconform_error then does.
 */

FPCONFORM_TESTBENCH const char* fpconform_check_convert(fpconform_instruction instruction, uint32_t x,
                                                        uint32_t random, uint32_t result, uint32_t flags);
FPCONFORM_TESTBENCH const char* fpconform_check_elementwise(fpconform_instruction instruction, uint32_t a,
                                                            uint32_t b, uint32_t c, uint32_t result,
                                                            uint32_t flags);
FPCONFORM_TESTBENCH const char* fpconform_check_dot(fpconform_instruction instruction, const void* a,
                                                    const void* b, uint32_t c, uint32_t result,
                                                    uint32_t flags);
FPCONFORM_TESTBENCH const char* fpconform_check_scaled_dot(fpconform_instruction instruction, const void* a,
                                                           const void* b, uint32_t c, const void* scale_a,
                                                           const void* scale_b, uint32_t result,
                                                           uint32_t flags);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
