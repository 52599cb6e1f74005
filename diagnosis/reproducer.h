#pragma once

// Shrinks a failed case to the least problem on which its kernel fails for the same cause.

#include "diagnosis/rerun.h"

namespace fpconform {

// Gives the result its reproducer, and saves that as a case file if the subject names a folder.
void add_reproducer(Rerun& rerun, const Assessment& assessment, Result& result);

// How one output is wrong. Where no known mistake can be tried on a smaller problem, this tells the fault
// that is being shrunk from another fault of the same kernel.
struct OutputError {
  double got;
  double exact;  // It is NaN if the reference does not give it.

  // Returns true if both got the same value, or are off by about the same amount or the same ratio.
  bool is_like(const OutputError& other) const;
};

}  // namespace fpconform
