/* Compiled against each release's headers, and linked to today's library. It prints three statuses. */
#include <stdio.h>
#include <string.h>

#include "fpconform/library.h"

static void print_status(void* context, const char* key, const char* value) {
  (void)context;
  if (strcmp(key, "status") == 0) puts(value);
}

int main(void) {
  const fpconform_reply reply = {NULL, print_status};
  float x = 1.0625001F;
  uint8_t out = 0x39;
  const fpconform_tensor tensors[] = {{"x", "f32", 0, 1, {1}, {1}, &x},
                                      {"out", "e4m3", 1, 1, {1}, {1}, &out}};
  const fpconform_problem problem = {"convert", tensors, NULL, 2, 0};
  fpconform_suite* suite = NULL;
  fpconform_judge(&problem, &reply);
  out = 0x38;
  fpconform_judge(&problem, &reply);
  if (fpconform_open_suite(fpconform_get_backend(), NULL, 0, &reply, &suite) != FPCONFORM_OK) return 1;
  fpconform_run_case(suite, "convert/bf16-f32/rne-nosat/every-code", &reply);
  fpconform_close_suite(suite);
  return 0;
}
