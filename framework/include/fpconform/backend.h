/* The C interface between fpconform and the kernels that it tests. docs/backends.md is its manual.
 *
 * Operations, tensors, formats and facts are all named by strings, so a new one changes nothing here.
 * Every pointer that fpconform passes is valid until the call returns, and no longer. */
#ifndef FPCONFORM_BACKEND_H
#define FPCONFORM_BACKEND_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FPCONFORM_ABI_VERSION 1
#define FPCONFORM_MAX_RANK 6

#ifdef _WIN32
#define FPCONFORM_EXPORT __declspec(dllexport)
#else
#define FPCONFORM_EXPORT __attribute__((visibility("default")))
#endif

typedef int32_t fpconform_status;
enum {
  FPCONFORM_OK = 0,
  FPCONFORM_UNSUPPORTED = 1, /* run: the problem is declined. open: the argument is not understood. */
  FPCONFORM_UNAVAILABLE = 2, /* there is no device or runtime to run on */
  FPCONFORM_ERROR = 3        /* something that should have worked did not */
};

/* Row-major. Each code lies in the low bits of 1, 2 or 4 bytes, the fewest that hold it. */
typedef struct fpconform_tensor {
  const char* name;
  const char* format;
  int32_t is_output;
  int32_t rank;
  int64_t shape[FPCONFORM_MAX_RANK];
  int64_t strides[FPCONFORM_MAX_RANK]; /* in elements; the last one is 1 */
  void* data;                          /* the first element, aligned to 256 bytes */
  /* `data` with its padding and guard zones. A device backend copies all of it in and out again, for
   * inputs too: otherwise stray writes and unwritten outputs go unseen. */
  void* allocation;
  uint64_t allocation_bytes;
} fpconform_tensor;

typedef struct fpconform_attribute {
  const char* key;
  const char* value;
} fpconform_attribute;

typedef struct fpconform_problem {
  const char* op;
  const fpconform_tensor* tensors;
  const fpconform_attribute* attributes;
  int32_t tensor_count;
  int32_t attribute_count;
} fpconform_problem;

/* How a backend says more than a status. Both strings are copied. */
typedef struct fpconform_reply {
  void* context;
  void (*add)(void* context, const char* key, const char* value);
} fpconform_reply;

typedef struct fpconform_backend {
  uint32_t abi_version; /* FPCONFORM_ABI_VERSION */
  /* `argument` is what follows the colon of --backend NAME:ARG, or "". `*state` starts as the address of this
   * structure, and whatever it is afterwards goes to `run` and `close`. */
  fpconform_status (*open)(const char* argument, int32_t device, const fpconform_reply* reply, void** state);
  /* Returns once the outputs are in their buffers. */
  fpconform_status (*run)(void* state, const fpconform_problem* problem, const fpconform_reply* reply);
  void (*close)(void* state);
} fpconform_backend;

/* The one symbol that a module exports. */
FPCONFORM_EXPORT const fpconform_backend* fpconform_get_backend(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */

#endif
