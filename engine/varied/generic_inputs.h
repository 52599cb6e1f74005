#pragma once

// The tensors of one case of a C++ reference. The user's function draws them, and the reference reads them.

#include <deque>

#include "cases/varied/example.h"
#include "framework/problem.h"
#include "references/replay/number_trace.h"

namespace fpconform::varied {

struct GenericTensor {
  // Returns an element as the reference computes with it, and remembers that it was read.
  ReplayedNumber read(int64_t index);
  Tensor codes() const;
  bool holds_floats() const { return !is_output && spec.format->kind == FormatKind::floating; }

  TensorSpec spec;
  bool is_output = false;
  std::vector<double> values;  // An output has none.
  bool is_fixed = false;
  bool may_be_strided = false;
  bool may_be_unaligned = false;
  std::string shared_input;    // An output may lie in the memory of this input,
  bool always_shares = false;  // or always does.
  uint32_t step = 0;
  std::vector<bool> was_read;
};

class GenericInputs {
 public:
  // Without a setup, each axis and option is as in the example, and `parameters` lists them afterwards.
  GenericInputs(std::optional<Setup> setup, uint64_t seed, int turn);

  // The user's function calls these. They throw UsageError.
  int64_t axis(const Axis& example);
  size_t option(const Option& offered);
  // The values are rounded to the tensor's format.
  void add(GenericTensor tensor);
  Random& random() { return random_; }

  const Parameters& parameters() const { return parameters_; }
  // Returns the size of each axis and the value of each option.
  const Properties& attributes() const { return attributes_; }
  std::deque<GenericTensor>& tensors() { return tensors_; }
  const std::deque<GenericTensor>& tensors() const { return tensors_; }
  // Throws UsageError if there is no such input.
  GenericTensor& input(std::string_view name);

  // Returns a trace that knows the inputs by their names.
  NumberTrace new_trace() const;

  // Carries out those edits of a case that change values, but for poison.
  void edit(const Case& test, const Example& example, uint64_t seed, int turn);
  // Puts NaN into the elements that the reference has not read. Returns false if there are none.
  bool poison(const Edit& edit, const Example& example);

 private:
  std::optional<Setup> setup_;
  Random random_;
  Parameters parameters_;
  Properties attributes_;
  std::deque<GenericTensor> tensors_;
};

}  // namespace fpconform::varied
