#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include "framework/float_environment.h"
#endif

namespace fpconform::testbench {

#ifdef __x86_64__
// Does what DefaultFloatEnvironment does, for float and double alone. To save and restore the x87's state too
// would take longer than most instructions do.
class CallEnvironment {
 public:
  CallEnvironment() { _mm_setcsr(_MM_MASK_MASK); }
  CallEnvironment(const CallEnvironment&) = delete;
  CallEnvironment& operator=(const CallEnvironment&) = delete;
  ~CallEnvironment() { _mm_setcsr(outer_); }

 private:
  unsigned outer_ = _mm_getcsr();
};
#else
using CallEnvironment = DefaultFloatEnvironment;
#endif

}  // namespace fpconform::testbench
