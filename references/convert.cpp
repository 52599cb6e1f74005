#include "references/convert.h"

#include "references/output_check.h"
#include "references/rounding.h"

namespace fpconform {

Verdict judge_convert(const Problem& problem, const Outputs& outputs, const Declaration& declaration) {
  const Tensor& x = problem.input("x");
  const Encoding encoding = problem.out_encoding();
  OutputCheck check(output(outputs, "out"), encoding);
  for (int64_t i = 0; i < x.size(); ++i) {
    const double value = x.value(i);
    check(i, {accept_rounded(value, encoding, declaration), value},
          [&] { return std::vector{element_of(x, i)}; });
  }
  return check.finish();
}

}  // namespace fpconform
