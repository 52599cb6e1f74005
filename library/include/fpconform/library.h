/* The C interface of libfpconform, for judging kernels inside another program. fpconform/gtest.h is built on
 * it.
 *
 * Each function answers through `reply`. One that does not return FPCONFORM_OK gives a "reason".
 * The options are tier, seed, explore, shape, shrink, like, accumulator, declare (a file), declare.KEY,
 * worst_case, must_catch and waivers (a file). */
#ifndef FPCONFORM_LIBRARY_H
#define FPCONFORM_LIBRARY_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C. */
#include "fpconform/backend.h"
#include "fpconform/input_steps.h"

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
 * Tensors need only a name, a format, a shape, strides and data. The attributes are options, ran_on,
 * allow_weak, or the keys of --set, and `op` may be "". If grossly wrong outputs would have passed, the
 * status is "fail", or "weak" with allow_weak. Right outputs that are all zero are "weak" too. */
FPCONFORM_EXPORT fpconform_status fpconform_judge(const fpconform_problem* problem,
                                                  const fpconform_reply* reply);

/* Judges the problem's tensors, which are all outputs, by a reference that computes with the functions of
 * fpconform/real_steps.h. It calls `reference` several times, and gives up if that returns anything but 0.
 * The attributes and the reply are those of fpconform_judge, without the keys of --set. */
FPCONFORM_EXPORT fpconform_status fpconform_judge_by_reference(const fpconform_problem* problem,
                                                               int32_t (*reference)(void* context),
                                                               void* context, const fpconform_reply* reply);

typedef struct fpconform_subject {
  const char* name;
  /* Each returns NULL, or why it refuses the inputs. The reference hands over its outputs as it does for
   * fpconform_judge_by_reference. */
  const char* (*draw)(void* context, fpconform_inputs* inputs);
  const char* (*reference)(void* context, fpconform_inputs* inputs);
  void* context;
  const fpconform_backend* kernel;
} fpconform_subject;

/* Runs the kernel on inputs that are generated from those that `draw` gives, and judges it by the reference.
 * The options are cases (patterns with ; between), tier, seed, budget, shrink, waivers, json (a file for the
 * report), and the attributes of fpconform_judge_by_reference. Replies with the "exit_code" that `fpconform
 * run` would have, and with the report as "text". */
FPCONFORM_EXPORT fpconform_status fpconform_check_by_reference(const fpconform_subject* subject,
                                                               const fpconform_attribute* options,
                                                               int32_t option_count,
                                                               const fpconform_reply* reply);

/* Each verdict is held to FPCONFORM_REQUIRE_TARGET alone, except between these two calls. The second then
 * holds them to it together, even if there were none, and replies like fpconform_run_case. */
FPCONFORM_EXPORT fpconform_status fpconform_begin_run(const fpconform_reply* reply);
FPCONFORM_EXPORT fpconform_status fpconform_end_run(const fpconform_reply* reply);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
