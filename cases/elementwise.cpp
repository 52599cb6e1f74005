#include "references/elementwise/elementwise.h"

#include <fmt/format.h>

#include <cmath>

#include "cases/case.h"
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

constexpr int64_t kCodes = 256;

class Family {
 public:
  Family(Function function, const Encoding& encoding) : function_(function), encoding_(encoding) {}

  // Every code of the first operand, against every code of the second if there is one.
  Problem every_combination() const {
    Problem problem = empty({operand_names(function_).size() == 1 ? kCodes : kCodes * kCodes});
    for (int64_t i = 0; i < problem.inputs[0].size(); ++i) {
      problem.inputs[0].set_code(i, static_cast<Code>(i % kCodes));
      if (problem.inputs.size() > 1) problem.inputs[1].set_code(i, static_cast<Code>(i / kCodes));
    }
    return problem;
  }

  // Every pair of factors, with the addend that `choose` gives for their product.
  template <class Choose>
  Problem with_addends(Choose choose) const {
    Problem problem = every_combination();
    for (int64_t i = 0; i < kCodes * kCodes; ++i) {
      const double product = problem.inputs[0].value(i) * problem.inputs[1].value(i);
      problem.inputs[2].set_code(i, choose(std::isfinite(product) ? product : 1));
    }
    return problem;
  }

  // Positive values near 1, for which every function has an ordinary result.
  Problem plain(const Shape& shape, Random& random) const {
    Problem problem = empty(shape);
    for (Tensor& input : problem.inputs) {
      store_each(input, [&] { return random_magnitude(random, -2, 1); });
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
};

void add_family(Function function, const Encoding& encoding, const Fit& fit, CaseList& cases) {
  const Family family(function, encoding);
  const Format& format = *encoding.format;
  const std::string prefix = fmt::format("{}/{}/{}/", name_of(function), format.name, encoding_id(encoding));
  const auto add = [&](const Aim& aim, int parts, decltype(Case::build) build) {
    cases.push_back({prefix + std::string(aim.name), aim, std::move(build), parts});
    // The first part of every-triple says too little of the rest.
    if (&aim != &kEveryTriple) make_resizable(cases.back(), fit);
  };

  if (function == Function::fma) {
    add(kRandomAddend, 2, [family](Random& random, int) {
      return family.with_addends([&](double) { return static_cast<Code>(random.below(kCodes)); });
    });
    add(kCancellation, 1, [family, &format](Random&, int) {
      return family.with_addends([&](double product) { return nearest_code(-product, format); });
    });
    add(kSmallAddend, 1, [family, &format](Random& random, int) {
      return family.with_addends([&](double product) {
        const double addend = product * random_magnitude(random, -20, -5);
        return nearest_code(random.either_sign(addend), format);
      });
    });
    add(kEveryTriple, kCodes, [family](Random&, int part) {
      return family.with_addends([&](double) { return static_cast<Code>(part); });
    });
  } else {
    add(operand_names(function).size() == 1 ? kEveryCode : kEveryPair, 1,
        [family](Random&, int) { return family.every_combination(); });
  }
  const auto plain = [family](const Shape& shape, Random& random) { return family.plain(shape, random); };
  add_position_cases(prefix, plain, Tier::standard, &format == &kE4m3 ? Detail::fine : Detail::coarse, fit,
                     cases);
}

}  // namespace

void add_elementwise_cases(const Signature& signature, const Fit& fit, CaseList& cases) {
  const size_t first = cases.size();
  for (const Format* format : kFp8Formats) {
    for (const Overflow overflow : {Overflow::saturate, Overflow::nonfinite}) {
      add_family(parse<Function>("operation", signature.name), {format, Rounding::nearest_even, overflow},
                 fit, cases);
    }
  }
  fit_pointwise_cases(fit, cases, first);
}

}  // namespace fpconform
