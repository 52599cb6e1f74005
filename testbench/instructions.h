#pragma once

// Single instructions, from codes to what the references expect of their results. The constructors throw
// UsageError for a description that they cannot take, and `expect` for a word that is no code.

#include <vector>

#include "framework/accumulator.h"
#include "references/elementwise/elementwise.h"
#include "references/flags/expected_flags.h"
#include "testbench/description.h"

namespace fpconform::testbench {

struct ExpectedResult {
  Acceptance set;
  Code code;  // one of the set
  ExpectedFlags flags;
};

class Conversion {
 public:
  static constexpr std::string_view kCall = "convert";

  explicit Conversion(Description& description);

  std::vector<int> operand_bits() const;
  ExpectedResult expect(Tininess tininess, Code x, uint32_t random) const;

 private:
  const Declaration& declaration_;
  const Format& from_;
  Encoding encoding_;
  int random_bits_ = 0;  // It is 0 unless the rounding is stochastic.
};

class Elementwise {
 public:
  static constexpr std::string_view kCall = "elementwise";

  explicit Elementwise(Description& description);

  std::vector<int> operand_bits() const;
  ExpectedResult expect(Tininess tininess, Code a, Code b, Code c) const;

 private:
  const Declaration& declaration_;
  Function function_;
  std::vector<const Format*> operands_;
  Encoding encoding_;
  bool has_flags_;
  bool is_fused_;
  // A function that IEEE 754 does not require is worked out in multiprecision, once for each code.
  std::vector<Expectation> by_code_;
};

class DotProduct {
 public:
  static constexpr std::string_view kCall = "dot";
  static constexpr int kMostBits = 2048;

  explicit DotProduct(Description& description);

  int terms() const { return terms_; }
  std::vector<int> operand_bits() const;
  // The scales are null unless the instruction has some.
  ExpectedResult expect(Tininess tininess, const void* a, const void* b, Code c, const void* scale_a,
                        const void* scale_b) const;

 private:
  void read_scaling(Description& description);

  const Format& a_;
  const Format& b_;
  std::vector<double> values_of_a_;
  std::vector<double> values_of_b_;
  Accumulator unit_;
  int terms_ = 0;
  const Format* scale_format_ = &kE8m0;
  int block_ = 0;  // It is 0 if there are no scales.
};

}  // namespace fpconform::testbench
