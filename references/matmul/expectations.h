#pragma once

#include <optional>
#include <vector>

#include "references/matmul/fast/enclosure.h"

namespace fpconform {

// The very set of each output, by the declared bound or, if the sums are to be bit-exact, by the model.
class MatmulExpectations {
 public:
  explicit MatmulExpectations(const MatmulTerms& terms);

  Expectation operator()(int64_t i, int64_t j);
  // Some BLAS builds compute wrong results on some processors, and a verdict must not rest on that.
  void spot_check();

 private:
  const MatmulTerms& terms_;
  std::optional<MatmulEnclosure> enclosure_;
  std::vector<double> modelled_;
};

}  // namespace fpconform
