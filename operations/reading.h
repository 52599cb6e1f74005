#pragma once

#include <string>

#include "files/dump_reader.h"
#include "files/scale_shapes.h"
#include "framework/signature.h"

namespace fpconform {

// A dump on its way to a problem: the steps from which each operation's reading is made. They throw
// UsageError.
class Reading {
 public:
  Reading(DumpReader& source, const Signature& described);

  // All that the signature says, for tensors that have the axes of `out` in some order.
  void read_by_signature();

  // Bare integers are numbers if the role takes those and they are signed, or if `context` says so.
  const Format* integers_in(const std::string& role, bool context = false) const;

  // Adds an input in this shape. If that is larger, its elements repeat.
  const Tensor& add(Tensor tensor, Shape shape);
  // Adds an input as `add` does, but before all others.
  const Tensor& add_first(Tensor tensor, Shape shape);
  // Adds a single number, if the dump has it.
  void add_scalar(const std::string& role);
  // Adds the scales of `data`, as an input or as an output. `k_first` says how that was stored.
  void add_scales(const TensorRole& role, const TensorSpec& data, bool k_first = false);
  // Zero points or offsets, if the dump has them. They follow the scales, or are one number.
  void add_zero_points(const std::string& name, const TensorSpec& data, bool k_first = false);
  // Sets a block that the tensors leave no choice about. A setting may only repeat it.
  void fix_block(const std::string& key, const Block& block);
  // A list of whole numbers from `least` to `most`.
  const Tensor& add_indices(const std::string& role, Shape shape, int64_t least, int64_t most);
  void add_output(Output output);
  // Adds a quantizer's attributes and scales.
  void add_choices_and_scales();

  DumpReader& reader;
  const Signature& signature;
  Problem problem;  // without `out` and its rounding, which come last
  Output out;
  Outputs chosen;  // the other outputs
  // If not 0, the next scales have one for each row in each of so many groups, which share their data.
  int64_t scales_by_group = 0;
  // If the elements of `out` were moved, this puts them back in the order of the dump.
  std::function<Tensor(const Tensor&)> restore_out;

 private:
  void add_operand(const TensorRole& role, const Shape& stored_out);
  void add_factor(const TensorRole& role);
  void add_choice(const AttributeRole& attribute);
  bool is_chosen(const TensorRole& role) const;
};

void require_shape(const Tensor& tensor, const Shape& shape, std::string_view reason);

// Returns at most three axes: any before the last two become one batch.
inline Shape as_batch(const TensorSpec& spec) {
  return spec.shape.size() > 2 ? Shape{spec.matrices(), spec.rows(), spec.columns()}
                               : Shape{spec.rows(), spec.columns()};
}

// True for FP8 and less, and for bare bytes, whose format is null.
inline bool is_narrow(const Format* format) { return format == nullptr || format->bits() <= 8; }

}  // namespace fpconform
