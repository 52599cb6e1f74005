/* The least that a backend can be: one conversion, from bf16 to f32. */
#include <string.h>

#include "fpconform/backend.h"

#ifndef CLAIMED_ABI_VERSION
#define CLAIMED_ABI_VERSION FPCONFORM_ABI_VERSION
#endif

static fpconform_status open_backend(const char* argument, int32_t device, const fpconform_reply* reply,
                                     void** state) {
  (void)argument, (void)device, (void)reply, (void)state;
  return FPCONFORM_OK;
}

static fpconform_status run(void* state, const fpconform_problem* problem, const fpconform_reply* reply) {
  const fpconform_tensor* x = &problem->tensors[0];
  const fpconform_tensor* out = &problem->tensors[1];
  (void)state;
  if (strcmp(problem->op, "convert") != 0 || strcmp(x->format, "bf16") != 0 ||
      strcmp(out->format, "f32") != 0 || x->rank != 1) {
    reply->add(reply->context, "reason", "only vectors from bf16 to f32");
    return FPCONFORM_UNSUPPORTED;
  }
  for (int64_t i = 0; i < x->shape[0]; ++i) {
    ((uint32_t*)out->data)[i] = (uint32_t)((const uint16_t*)x->data)[i] << 16;
  }
  return FPCONFORM_OK;
}

const fpconform_backend* fpconform_get_backend(void) {
  static const fpconform_backend backend = {CLAIMED_ABI_VERSION, open_backend, run, NULL};
  return &backend;
}
