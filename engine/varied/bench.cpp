#include "engine/varied/bench.h"

namespace fpconform::varied {

Result failure_of(Symptom symptom, std::string reason) {
  Result result{.status = Status::fail, .reason = std::move(reason)};
  result.verdict.findings[{symptom}] = 1;
  return result;
}

}  // namespace fpconform::varied
