#include "diagnosis/survey/usual_methods.h"

#include <cmath>

#include "cases/values.h"
#include "framework/execution/staging.h"
#include "operations/operation.h"

namespace fpconform {
namespace {

constexpr double kTolerance = 7e-2;

// Only its formats, scale blocks and tensors are used. These have dense shapes of whole tiles.
bool is_template(const Case& test) {
  const bool rounds_to_nearest = !matches("*sat/*", test.id) || matches("*/rne-*", test.id);
  return rounds_to_nearest && contains(std::array{"ties", "every-code", "every-pair", "random-addend",
                                                  "random", "mixed", "epilogue", "batched"},
                                       test.aim.name);
}

void refill(Problem& problem, UsualMethod method, Random& random) {
  const bool integers = method == UsualMethod::small_integers;
  for (Tensor& input : problem.inputs) {
    const Purpose purpose = find_operation(problem.op).signature.tensor(input.spec().name).purpose;
    const bool is_factor =
        purpose == Purpose::scale || purpose == Purpose::factor || input.format().sign_bits == 0;
    for (int64_t i = 0; i < input.size(); ++i) {
      if (input.format().is_codebook()) {
        input.set_code(i, static_cast<Code>(random.below(16)));
      } else if (is_factor) {
        store(input, i, integers ? random.between(1, 2) : 0.5 + random.uniform());
      } else {
        store(input, i, integers ? random.between(-3, 3) : random.normal());
      }
    }
  }
}

bool differs(const Tensor& got, const Tensor& right, double tolerance) {
  for (int64_t i = 0; i < got.size(); ++i) {
    const double value = right.value(i);
    const bool close = got.value(i) == value || (std::isnan(value) && std::isnan(got.value(i))) ||
                       std::fabs(got.value(i) - value) <= tolerance * (1 + std::fabs(value));
    if (!close) return true;
  }
  return false;
}

}  // namespace

bool usual_method_catches(UsualMethod method, std::span<const Case> cases, Executor& tested,
                          Executor& right) {
  for (const Case& test : cases) {
    // Where right kernels differ on any input, nobody compares them exactly.
    if (!is_template(test) ||
        (method == UsualMethod::small_integers && !operation_of(test.id).has_exact_cases))
      continue;
    Problem problem = test.problem(1, 0);
    Random random(1, test.id, -1);
    refill(problem, method, random);
    const Outputs got = observe(tested, problem, Filler::nan).outputs;
    const Outputs due = observe(right, problem, Filler::nan).outputs;
    for (size_t i = 0; i < std::min(got.size(), due.size()); ++i) {
      if (differs(got[i].tensor, due[i].tensor, method == UsualMethod::tolerance ? kTolerance : 0))
        return true;
    }
  }
  return false;
}

}  // namespace fpconform
