#pragma once

#include <string>

#include "files/dump_reader.h"
#include "framework/signature.h"

namespace fpconform {

// A dump on its way to a problem: the steps from which each operation's reading is made. They throw
// UsageError.
class Reading {
 public:
  Reading(DumpReader& source, const Signature& described);

  // All that the signature says, for tensors that have the axes of `out` in some order.
  void read_by_signature();

  // Adds an input in this shape. If that is larger, its elements repeat.
  const Tensor& add(Tensor tensor, Shape shape);
  // If the dump has it.
  void add_scalar(const std::string& role);
  // Those of `data`, as an input or as an output. `transposed` is the orientation to expect.
  void add_scales(const TensorRole& role, const TensorSpec& data, bool transposed = false);

  DumpReader& reader;
  const Signature& signature;
  Problem problem;  // without `out` and its rounding, which come last
  Output out;
  Outputs chosen;  // the other outputs

 private:
  void add_operand(const TensorRole& role, const Shape& stored_out);
  void add_factor(const TensorRole& role);
  void add_choice(const AttributeRole& attribute);
  void add_output(Output output);
  bool is_chosen(const TensorRole& role) const;
};

void require_shape(const Tensor& tensor, const Shape& shape, std::string_view reason);

// True for FP8 and less, and for bare bytes, whose format is null.
inline bool is_narrow(const Format* format) { return format == nullptr || format->bits() <= 8; }

}  // namespace fpconform
