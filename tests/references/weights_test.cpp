// Matmuls with 4-bit weights.

#include "backends/cpu/codebooks.h"
#include "framework/accumulator.h"
#include "operations/operation.h"
#include "references/matmul/matmul.h"
#include "tests/support.h"

namespace fpconform {
namespace {

using testing::ElementsAre;

TEST(Weights, TheKernelsAndTheReferenceHaveTheSameCodebooks) {
  for (const Format* format : kCodebookFormats)
    EXPECT_THAT(*cpu::codebook_of(format->name), testing::ElementsAreArray(format->codebook)) << format->name;
}

TEST(Weights, TheDeclarationSaysWhetherTheyAreRounded) {
  Problem problem{.op = "matmul", .attributes = {{"block_b", "1x64"}}};
  add_values(problem, "a", kBf16, {1, 1}, {1});
  problem.add_input("b", kNf4, {1, 1}).set_code(0, 14);
  add_values(problem, "scale_b", kF32, {1, 1}, {3});
  problem.add_out({&kF32}, {1, 1});
  const auto accepted_by = [&](double out) {
    std::vector<std::string> names;
    for (const char* name : kNames<Weights>) {
      if (!judge(problem, {output_with_values(problem.outputs[0], {out})},
                 declared({{"accumulator.weights", name}}))
               .failed())
        names.emplace_back(name);
    }
    return names;
  };
  EXPECT_THAT(accepted_by(3 * 0.7229568362236023), ElementsAre("any", "exact"));
  EXPECT_THAT(accepted_by(2.171875), ElementsAre("any", "rounded"));
  EXPECT_THAT(accepted_by(3 * 0.72265625), ElementsAre("any"));
  EXPECT_THAT(accepted_by(2.1875), ElementsAre());
}

}  // namespace
}  // namespace fpconform
