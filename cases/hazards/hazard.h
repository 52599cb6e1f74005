#pragma once

// A hazard is a property of inputs that real bugs need, such as an intermediate beyond the range of f16. It
// is written once, as a change to a problem that one of a family's own generators has filled.

#include "cases/case.h"
#include "cases/hazards/roles.h"

namespace fpconform::hazards {

// A family's generator for problems with one option, such as a bias. The option's name is empty for none.
struct Option {
  std::string_view name;
  Resize generator;
  bool adds_scale = false;
};

// What a family tells the hazards about itself.
struct Subject {
  const Signature* signature;
  Steps steps;
  const Format* left;  // the format of its first operand
  const Format* out;
  int scale_count = 0;             // the scales and factors in one term, without an option
  bool has_logit_addends = false;  // a mask, or sinks
  std::vector<Option> options;     // the first is no option
  std::vector<Shape> shapes;       // in which each class of each axis occurs
  Shape longest;                   // has the longest sum; it may be empty
  // These aim at something that only this operation has, and are crossed with the shapes as hazards are.
  std::vector<Resize> own_generators;
  // Restores what must hold between its tensors once they have changed. It may be empty.
  std::function<void(Problem& problem)> settle;
  // Fills all that the operation does not read with NaN, or else with the largest value. It may be null.
  void (*poison_unread)(Problem& problem, bool with_nan) = nullptr;
  // A quantizer whose scales have little range takes inputs only this many binades from 1.
  int reach = kF32.max_exponent();
};

// One call of a hazard.
struct Turn {
  const Subject& subject;
  Random& random;
  int part;
};

struct Hazard {
  std::string_view name;  // starts with its kind
  std::string_view hunts;
  // Returns how many problems it needs, which is 0 for a family that it cannot harm.
  int (*parts)(const Subject& subject);
  void (*apply)(const Roles& roles, const Turn& turn);
  InputKind inputs = InputKind::targeted;
  bool grows_with_length = false;  // so it also runs with a sum of more than 65,504 terms
  // This part is a call with more tokens than the others have.
  std::optional<int> larger_part;
};

// Each kind has a file. The kind `size` changes no value, and crossing.h adds it.
std::span<const Hazard> range_hazards();
std::span<const Hazard> precision_hazards();
std::span<const Hazard> equality_hazards();
std::span<const Hazard> memory_hazards();  // with poison and history

// Adds the raw product `offset` to every sum of a softmax, through its last position. It is 3 times a power
// of two. Sinks move with the logits in every other head. Returns about what the logits gained.
double offset_logits(const Roles& roles, double offset);

// Gives a softmax values from 4 to 7 times their least, so that every mean of them is far from 0.
void fill_values_with_one_sign(const Roles& roles, Random& random);

template <int Count, Steps... Kinds>
int parts_for(const Subject& subject) {
  return ((subject.steps == Kinds) || ...) ? Count : 0;
}

}  // namespace fpconform::hazards
