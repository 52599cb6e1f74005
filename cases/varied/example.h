#pragma once

// What the example shows of a user's arguments. The hazards are written in these terms.

#include "cases/varied/values.h"
#include "framework/tensor.h"

namespace fpconform::varied {

enum class Role : uint8_t {
  kept,    // Its values stay as they were drawn, unless a case names it.
  varied,  // The reference reads it, and it is no mask.
  logits,  // It is varied, and may hide an entry with minus infinity.
  scalar,  // It is a plain number, which changes only on its own and mildly, since it often has a small
           // domain.
};

struct Argument {
  std::string name;
  Shape shape;
  std::optional<Traits> traits;  // It has them if it holds floats and is not fixed.
  Role role = Role::kept;
  Edits layouts;  // These are the places in memory that the front end can give it.

  bool is_varied() const { return role == Role::varied || role == Role::logits; }
};

class Example {
 public:
  // A mask is kept whatever its role, and so is an argument without traits.
  explicit Example(std::vector<Argument> arguments);

  const std::vector<Argument>& arguments() const { return arguments_; }
  // Returns the names of the arguments that have this role, where logits are varied too.
  std::vector<std::string> names(Role role) const;
  // Returns null for an argument whose values must not change.
  const Traits* find_traits(std::string_view name) const;
  const Traits& traits(std::string_view name) const;
  int64_t size_of(std::string_view name) const;
  // Returns the first varied tensor of the same shape, which may be this one.
  std::string partner_of(const std::string& name) const;

  // Returns the arguments whose values an edit changes.
  std::vector<std::string> targets_of(const Edit& edit) const;
  // Carries out an edit on one of those. Another `turn` gives other values of the same kind.
  void edit(const Edit& edit, const std::string& name, Matrix matrix, std::span<const double> partner,
            uint64_t seed, int turn) const;
  // Returns true if NaN may go into those of its elements that the reference does not read.
  bool may_poison(std::string_view name) const;

  // Throws UsageError for a case with an edit that cannot be carried out.
  void require_known(const Case& test) const;

 private:
  const Argument* find(std::string_view name) const;

  std::vector<Argument> arguments_;
};

}  // namespace fpconform::varied
