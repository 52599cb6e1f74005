#include "references/matmul/expectations.h"

#include <stdexcept>

#include "framework/accumulator.h"
#include "references/matmul/definition.h"
#include "references/matmul/model.h"

namespace fpconform {

MatmulExpectations::MatmulExpectations(const MatmulTerms& terms) : terms_(terms) {
  if (terms.declaration().sums == SumCheck::bit_exact) {
    modelled_ = MatmulModel(terms, *terms.declaration().accumulator).outputs();
  } else {
    enclosure_.emplace(terms);
  }
}

Expectation MatmulExpectations::operator()(int64_t i, int64_t j) {
  if (enclosure_) {
    const std::optional<Expectation> fast = enclosure_->expect(i, j);
    return fast ? *fast : define_matmul_output(terms_, i, j);
  }
  const double value = modelled_[static_cast<size_t>((i * terms_.b().rows()) + j)];
  const Encoding& encoding = terms_.encoding();
  return {accept_rounded(value, encoding, terms_.declaration()).with_either_zero(*encoding.format), value};
}

void MatmulExpectations::spot_check() {
  const int64_t i = terms_.a().rows() - 1;
  const int64_t j = terms_.b().rows() / 2;
  const std::optional<Expectation> fast = enclosure_ ? enclosure_->expect(i, j) : std::nullopt;
  if (fast && fast->set != define_matmul_output(terms_, i, j).set)
    throw std::logic_error("the float64 matmul reference disagrees with the multiprecision one");
}

}  // namespace fpconform
