/* The C functions behind fpconform/real.h, which is the interface to use.
 *
 * Each returns NULL, or a text that says what is wrong and that holds until the thread's next call. A result
 * may be one of the operands. All but fpconform_real_of and fpconform_round_plain work only inside the
 * reference that fpconform_judge_by_reference calls, and on its thread. */
#ifndef FPCONFORM_REAL_STEPS_H
#define FPCONFORM_REAL_STEPS_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C. */
#include "fpconform/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The exact value and one round of replays. It may be copied, and all zero bits are the number 0. */
typedef struct fpconform_real {
  uint64_t opaque[28];
} fpconform_real;

typedef enum fpconform_real_operator {
  FPCONFORM_REAL_ADD,
  FPCONFORM_REAL_SUBTRACT,
  FPCONFORM_REAL_MULTIPLY,
  FPCONFORM_REAL_DIVIDE,
  FPCONFORM_REAL_MAX,
  FPCONFORM_REAL_MIN
} fpconform_real_operator;

/* How a kernel can err in a function. */
typedef enum fpconform_real_errors {
  FPCONFORM_REAL_EXACT,       /* not at all, as in abs */
  FPCONFORM_REAL_WHOLE,       /* by taking the next whole number near a boundary, as in floor */
  FPCONFORM_REAL_ROOT,        /* as in a division */
  FPCONFORM_REAL_RELATIVE,    /* by a share of the result, as in exp */
  FPCONFORM_REAL_ABSOLUTE,    /* also by a small amount, as in log */
  FPCONFORM_REAL_THROUGH_ZERO /* likewise, but a tiny result keeps some digits, as in tanh */
} fpconform_real_errors;

typedef enum fpconform_real_rounding {
  FPCONFORM_REAL_MAY_ROUND,
  FPCONFORM_REAL_CAST
} fpconform_real_rounding;

FPCONFORM_EXPORT const char* fpconform_real_of(double value, int32_t is_whole, fpconform_real* result);
FPCONFORM_EXPORT const char* fpconform_real_read(const fpconform_real* a, double* value);

FPCONFORM_EXPORT const char* fpconform_real_operate(fpconform_real_operator operation,
                                                    const fpconform_real* a, const fpconform_real* b,
                                                    fpconform_real* result);
/* Functions with different names err independently. */
FPCONFORM_EXPORT const char* fpconform_real_apply(const char* name, double (*function)(double, double),
                                                  fpconform_real_errors errors, const fpconform_real* a,
                                                  const fpconform_real* b, fpconform_real* result);
/* Writes -1, 0 or 1 to `order`, or NaN if the two are unordered. */
FPCONFORM_EXPORT const char* fpconform_real_compare(const fpconform_real* a, const fpconform_real* b,
                                                    double* order);

FPCONFORM_EXPORT const char* fpconform_real_round(fpconform_real_rounding rounding, const char* format,
                                                  fpconform_real* value);
/* Does to a plain number what a kernel would do there. */
FPCONFORM_EXPORT const char* fpconform_round_plain(fpconform_real_rounding rounding, const char* format,
                                                   double* value);

typedef struct fpconform_real_operand {
  const fpconform_real* values;
  int64_t count;
  const char* format;
} fpconform_real_operand;

FPCONFORM_EXPORT const char* fpconform_real_dot(const fpconform_real_operand* a,
                                                const fpconform_real_operand* b, fpconform_real* result);

/* Hands over the reference's next output, dense and row-major. */
FPCONFORM_EXPORT const char* fpconform_real_output(const fpconform_real* values, int64_t count);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif
