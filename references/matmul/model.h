#pragma once

// Computes a whole matmul on a modelled unit, bit for bit: chains of products on the unit, and f32 steps
// around them. Under bit-exact sums this takes the place of the bound. docs/declarations.md gives the order
// of steps.

#include "framework/accumulator.h"
#include "references/matmul/terms.h"
#include "references/replay/chains.h"
#include "references/units/unit.h"

namespace fpconform {

// Throws UsageError unless the model has every step that is declared.
void check_modelled(const Declaration& declaration);

// Returns an operand as Chains takes it, with or without its scales. What f32 cannot hold becomes 0.
Factors factors_of(const MatmulOperand& operand, bool scaled);

class MatmulModel {
 public:
  MatmulModel(const MatmulTerms& terms, const Accumulator& accumulator);

  // Returns one output before its last rounding, which is to the output's format. It runs on the scalar
  // model, which defines the bits of every unit. What the unit's steps meet is added to `events`.
  double output(int64_t i, int64_t j, UnitEvents* events = nullptr) const;
  // Returns all outputs, row by row.
  std::vector<double> outputs() const;
  // Returns true if outputs() has vector code for this unit and these operands, which is about 50 times as
  // fast.
  bool runs_in_lanes() const;
  // Returns true if each output is one chain's result, with no f32 step around it. Only then does the unit
  // decide the sign of a zero, and the exception flags.
  bool is_one_chain() const { return is_one_chain_; }

 private:
  double chain(int64_t i, int64_t j, int64_t first, int64_t count, double start, UnitEvents* events) const;
  template <class RunChains>
  std::vector<double> combine(const Rows& rows, const Rows& columns, RunChains run_chains) const;
  std::vector<double> on_scalar_model(const Rows& rows, const Rows& columns, UnitEvents* events) const;

  const MatmulTerms& terms_;
  Accumulator accumulator_;
  const Format* scale_format_ = &kE8m0;
  bool scaled_by_unit_ = false;
  bool starts_from_c_;  // c is the first chain's running sum, which needs every factor to be applied by then
  bool is_one_chain_;
  int64_t chain_length_;
  int64_t group_;  // K positions that share the scales which software applies
};

}  // namespace fpconform
