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
  // A verdict must not rest on a product that a compiler or a processor got wrong.
  void spot_check();

 private:
  const MatmulTerms& terms_;
  std::optional<MatmulEnclosure> enclosure_;
  std::vector<double> modelled_;
};

}  // namespace fpconform
