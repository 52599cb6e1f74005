/* The C functions behind fpconform/inputs.h, which is the interface to use.
 *
 * Each that returns a text returns NULL, or says what is wrong as the functions of fpconform/real_steps.h do.
 * They work only inside the functions that fpconform_check_by_reference calls, and on their thread. */
#ifndef FPCONFORM_INPUT_STEPS_H
#define FPCONFORM_INPUT_STEPS_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C. */
#include "fpconform/real_steps.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fpconform_inputs fpconform_inputs;
typedef struct fpconform_input fpconform_input;

typedef enum fpconform_input_flags {
  FPCONFORM_INPUT_FIXED = 1,        /* Its values stay as they were drawn. */
  FPCONFORM_INPUT_STRIDED = 2,      /* The kernel follows the strides of its rows and matrices. */
  FPCONFORM_INPUT_UNALIGNED = 4,    /* It need not be aligned beyond one element. */
  FPCONFORM_INPUT_ALWAYS_SHARED = 8 /* The output always lies in the memory of `shared_input`. */
} fpconform_input_flags;

typedef struct fpconform_input_description {
  const char* name;
  const char* format;
  const int64_t* shape;
  int32_t rank;
  uint32_t flags;
  const char* shared_input; /* An output may lie in the memory of this input. It may be NULL. */
  /* Returns the element with a row-major index, for each in order. It is NULL for an output. */
  double (*value)(void* context, int64_t index);
  void* context;
} fpconform_input_description;

typedef enum fpconform_distribution {
  FPCONFORM_DRAW_UNIFORM, /* from 0 up to 1 */
  FPCONFORM_DRAW_NORMAL
} fpconform_distribution;

/* These are for the function that draws the inputs. */
FPCONFORM_EXPORT const char* fpconform_inputs_axis(fpconform_inputs* inputs, const char* name,
                                                   int64_t example, int64_t multiple, int64_t* size);
FPCONFORM_EXPORT const char* fpconform_inputs_option(fpconform_inputs* inputs, const char* name,
                                                     const char* const* values, int32_t count,
                                                     int32_t* chosen);
FPCONFORM_EXPORT const char* fpconform_inputs_add(fpconform_inputs* inputs,
                                                  const fpconform_input_description* tensor);
FPCONFORM_EXPORT double fpconform_inputs_draw(fpconform_inputs* inputs, fpconform_distribution distribution);

/* These are for the reference. What they write holds until it returns. */
FPCONFORM_EXPORT const char* fpconform_inputs_attribute(fpconform_inputs* inputs, const char* name,
                                                        const char** value);
FPCONFORM_EXPORT const char* fpconform_inputs_find(fpconform_inputs* inputs, const char* name,
                                                   fpconform_input** input, const int64_t** shape,
                                                   int32_t* rank);
FPCONFORM_EXPORT const char* fpconform_input_read(fpconform_input* input, int64_t index,
                                                  fpconform_real* result);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#endif
