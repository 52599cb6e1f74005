/* The C interface of libfpconform, for judging kernels inside another program. fpconform/gtest.h is built on
 * it.
 *
 * Each function answers through `reply`. One that does not return FPCONFORM_OK gives a "reason".
 * The options are tier, seed, explore, shape, shrink, accumulator, declare (a file) and waivers (a file). */
#ifndef FPCONFORM_LIBRARY_H
#define FPCONFORM_LIBRARY_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#include "fpconform/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fpconform_suite fpconform_suite;

/* Opens the backend in this process, and replies with a "case" for each one that it takes. If
 * FPCONFORM_REQUIRE_TARGET is set, the last is "required-targets", which holds them all together to it. */
FPCONFORM_EXPORT fpconform_status fpconform_open_suite(const fpconform_backend* backend,
                                                       const fpconform_attribute* options,
                                                       int32_t option_count, const fpconform_reply* reply,
                                                       fpconform_suite** suite);

/* Runs one of those cases. Replies with its "status", and a "text" that explains it. */
FPCONFORM_EXPORT fpconform_status fpconform_run_case(fpconform_suite* suite, const char* id,
                                                     const fpconform_reply* reply);

FPCONFORM_EXPORT void fpconform_close_suite(fpconform_suite* suite);

/* Judges outputs that are already there, as `fpconform verify` does, and replies like fpconform_run_case.
 * Tensors need only a name, a format, a shape, strides and data. The attributes are options, ran_on, or the
 * keys of
 * --set, and `op` may be "". */
FPCONFORM_EXPORT fpconform_status fpconform_judge(const fpconform_problem* problem,
                                                  const fpconform_reply* reply);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
