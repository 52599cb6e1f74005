#pragma once

#include "diagnosis/measure/errors.h"

namespace fpconform {

struct ErrorFacts {
  std::vector<std::string> sentences;
  std::string kind;  // failures that differ in it are taken for unrelated
};

// Where the wrong outputs lie, what they hold, and which inputs they have.
ErrorFacts facts_of(const Errors& errors, const std::vector<bool>& is_wrong, const Tensor* scales);

}  // namespace fpconform
