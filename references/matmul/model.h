#pragma once

// A whole matmul on a modelled unit. docs/declarations.md gives the order of its steps.

#include "framework/accumulator.h"
#include "references/matmul/terms.h"
#include "references/units/matrix_units.h"

namespace fpconform {

// The unit of an accumulator. Throws UsageError unless it has a model and keeps that one's parameters.
const MatrixUnit& modelled_unit(const Accumulator& accumulator);
// Throws UsageError unless the model has every step that is declared.
void check_modelled(const Declaration& declaration);

class MatmulModel {
 public:
  MatmulModel(const MatmulTerms& terms, const Accumulator& accumulator);

  // Before its last rounding, to the output's format.
  double output(int64_t i, int64_t j) const;
  // All of them, row by row.
  std::vector<double> outputs() const;
  // True if outputs() has vector code for this unit and these operands, which is about 50 times as fast.
  bool runs_in_lanes() const;

 private:
  double chain(int64_t i, int64_t j, int64_t first, int64_t count, double start) const;
  template <size_t Columns, class Chains>
  std::array<double, Columns> combined(int64_t i, int64_t first_column, Chains chains) const;

  const MatmulTerms& terms_;
  const MatrixUnit& unit_;
  const Format& sum_;
  const Format* scale_format_ = &kE8m0;
  bool scaled_by_unit_ = false;
  bool starts_from_c_;
  int64_t chain_length_;
  int64_t group_;  // K positions that share the scales which software applies
};

}  // namespace fpconform
