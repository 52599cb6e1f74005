#pragma once

#include <array>
#include <string>
#include <vector>

#include "framework/marks.h"
#include "framework/pictures.h"
#include "framework/tensor.h"

namespace fpconform {

// Where one tensor is wrong, and by how much. Pictures are drawn from it.
struct WrongOutputs {
  TensorSpec spec;
  Marks is_wrong;
  ErrorBins errors{};
  std::array<int64_t, 256> by_expected_code{};  // for a format of one byte

  void add_counts(const WrongOutputs& other);
  // For each axis, the positions that hold a wrong output.
  std::vector<std::string> places() const;
};

}  // namespace fpconform
