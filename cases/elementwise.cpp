#include "references/elementwise/elementwise.h"

#include <fmt/format.h>

#include <cmath>

#include "cases/family.h"
#include "cases/shapes/classes.h"
#include "cases/shapes/pointwise.h"
#include "cases/values.h"
#include "references/numerics/rounding.h"

namespace fpconform {
namespace {

constexpr Aim kEveryCode =
    every_code_aim("every-code", Tier::smoke, "any code with a wrong or inaccurate result");
constexpr Aim kEveryPair = every_code_aim("every-pair", Tier::smoke, "any operand pair with a wrong result");
constexpr Aim kEveryTriple =
    every_code_aim("every-triple", Tier::full, "any operand triple with a wrong result");
constexpr Aim kRandomAddend{"random-addend", Tier::smoke, "any pair of factors with a wrong result"};
constexpr Aim kCancellation{"cancellation", Tier::standard, "a product that is rounded before the addition"};
constexpr Aim kSmallAddend{"small-addend", Tier::standard, "an addend that should break a tie and does not"};

class ElementwiseInputs {
 public:
  ElementwiseInputs(Function function, const Encoding& encoding)
      : function_(function), encoding_(encoding), codes_(encoding.format->code_count()) {}

  // Every code of the first operand, against every code of the second if there is one.
  Problem every_combination() const {
    Problem problem = empty({operand_names(function_).size() == 1 ? codes_ : codes_ * codes_});
    for (int64_t i = 0; i < problem.inputs[0].size(); ++i) {
      problem.inputs[0].set_code(i, static_cast<Code>(i % codes_));
      if (problem.inputs.size() > 1) problem.inputs[1].set_code(i, static_cast<Code>(i / codes_));
    }
    return problem;
  }

  // Every pair of factors, with the addend that `choose` gives for their product.
  template <class Choose>
  Problem with_addends(Choose choose) const {
    Problem problem = every_combination();
    for (int64_t i = 0; i < codes_ * codes_; ++i) {
      const double product = problem.inputs[0].value(i) * problem.inputs[1].value(i);
      problem.inputs[2].set_code(i, choose(std::isfinite(product) ? product : 1));
    }
    return problem;
  }

  // Positive values near 1, for which every function has an ordinary result.
  Problem plain(const Shape& shape, Random& random) const {
    Problem problem = empty(shape);
    for (Tensor& input : problem.inputs) {
      store_each(input, [&] { return small_step(input.format()) * random_magnitude(random, -2, 1); });
    }
    return problem;
  }

 private:
  Problem empty(const Shape& shape) const {
    Problem problem{.op = std::string(name_of(function_))};
    for (const std::string_view name : operand_names(function_))
      problem.add_input(std::string(name), *encoding_.format, shape);
    problem.add_out(encoding_, shape);
    return problem;
  }

  Function function_;
  Encoding encoding_;
  int64_t codes_;
};

void add_elementwise_family(const Signature& signature, const Family& family, const Fit& fit,
                            CaseList& cases) {
  const auto function = parse<Function>("operation", signature.name);
  const Format& format = *family.formats[0];
  require_format(format.is_signed_float() && format.bits() <= 8, "the format", format,
                 "a float with a sign, of up to 8 bits");
  const ElementwiseInputs inputs(function, parse_encoding(family.scheme, format));
  const std::string prefix = family.name + "/";
  const size_t first = cases.size();
  const auto add = [&](const Aim& aim, int parts, decltype(Case::build) build) {
    cases.push_back({prefix + std::string(aim.name), aim, std::move(build), parts});
    // The first part of every-triple says too little of the rest.
    if (&aim != &kEveryTriple) make_resizable(cases.back(), fit);
  };

  if (function == Function::fma) {
    add(kRandomAddend, 2, [inputs, &format](Random& random, int) {
      return inputs.with_addends(
          [&](double) { return static_cast<Code>(random.below(format.code_count())); });
    });
    add(kCancellation, 1, [inputs, &format](Random&, int) {
      return inputs.with_addends([&](double product) { return nearest_code(-product, format); });
    });
    add(kSmallAddend, 1, [inputs, &format](Random& random, int) {
      return inputs.with_addends([&](double product) {
        const double addend = product * random_magnitude(random, -20, -5);
        return nearest_code(random.either_sign(addend), format);
      });
    });
    add(kEveryTriple, static_cast<int>(format.code_count()), [inputs](Random&, int part) {
      return inputs.with_addends([&](double) { return static_cast<Code>(part); });
    });
  } else {
    add(operand_names(function).size() == 1 ? kEveryCode : kEveryPair, 1,
        [inputs](Random&, int) { return inputs.every_combination(); });
  }
  const auto plain = [inputs](const Shape& shape, Random& random) { return inputs.plain(shape, random); };
  add_position_cases(signature, family, plain, Tier::standard,
                     family.listed && &format == &kE4m3 ? Detail::fine : Detail::coarse, fit, cases);
  fit_pointwise_cases(fit, cases, first);
}

std::vector<std::string> usual_overflows(const Formats& formats) {
  if (!formats[0]->has_nan()) return {"rne-sat"};
  return {"rne-sat", "rne-nosat"};
}

std::vector<ListedFamily> listed_elementwise() {
  std::vector<ListedFamily> listed;
  for (const Format* format : kFp8Formats) {
    for (const std::string& scheme : usual_overflows({format}))
      listed.push_back({{format}, scheme, Tier::smoke});
  }
  return listed;
}

}  // namespace

void add_elementwise_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  static const FamilyRule rule{"FORMAT", listed_elementwise(), usual_overflows, add_elementwise_family};
  add_families(signature, rule, fit, cases);
}

}  // namespace fpconform
