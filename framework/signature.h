#pragma once

// What an operation takes and gives, as data. operations/ has one for each.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "framework/problem.h"

namespace fpconform {

// What limits and shrinking take an axis for. m, n and k are those of a kernel's multiples.
enum class AxisKind : uint8_t { batch, m, n, k, uncut };

struct Axis {
  std::string_view name;
  AxisKind kind;
  bool is_optional = false;
};

inline constexpr Axis kBatch{"B", AxisKind::batch, true};
inline constexpr Axis kM{"M", AxisKind::m};
inline constexpr Axis kN{"N", AxisKind::n};
inline constexpr Axis kK{"K", AxisKind::k};

enum class Purpose : uint8_t {
  operand,
  scale,   // for blocks or heads of another tensor
  factor,  // one number
  addend,
  draws,       // seeds or random bits
  zero_point,  // or an offset: one for each scale
  index,       // whole numbers that say where things lie, or how many there are
  parameter,
  result,
};

enum class Presence : uint8_t {
  required,
  optional,
  feature,  // optional, and a kernel that lists its features gets it only if it is among them
  // Optional, and a kernel gets it only if it says that it understands it. A kernel ignores a tensor that it
  // does not look for, and would fail for that. So any tensor that an existing operation gains is rare.
  rare,
};

struct TensorRole {
  std::string_view name;
  Purpose purpose;
  std::vector<Axis> axes;  // a tensor with fewer has the last of them
  Presence presence = Presence::required;
  std::vector<std::string_view> aliases;  // that dumps may use
  // Scales for blocks name the tensor that they scale, and the attribute that holds the block.
  std::string_view scaled;
  std::string_view block;
  // The kernel may choose it, and it is then an output. `given_when` is the attribute and value that make it
  // an input. Without one, a dump's setting `outputs` tells.
  bool may_be_chosen = false;
  std::pair<std::string_view, std::string_view> given_when;
  bool takes_codebook = false;
  bool takes_integers = false;
  // With this tensor in a problem, a slice along these axes is no problem of the same kind.
  std::vector<AxisKind> fixes;

  // Which dimension of a tensor of this rank runs along the axis, if one does.
  std::optional<size_t> dimension_of(AxisKind kind, size_t rank) const;
  bool has_axis(AxisKind kind) const { return dimension_of(kind, axes.size()).has_value(); }
};

enum class AttributeKind : uint8_t { choice, block, count };

struct AttributeRole {
  std::string_view name;
  AttributeKind kind = AttributeKind::choice;
  std::vector<std::string> values;  // what a choice may be
  // What a dump that lacks it is asked. Empty if it has a default, or the shapes tell.
  std::string_view question;
  // If there is one, a Python kernel without a parameter of this name gets only cases with this value.
  std::string_view neutral;
};

struct Signature {
  std::string_view name;
  std::vector<std::string_view> aliases;  // that dumps may use
  std::vector<TensorRole> tensors;
  std::vector<AttributeRole> attributes;
  // A backend gets a rare operation only if it says that it understands it, since its code for the common
  // ones might take this for one of them.
  bool is_rare = true;
  // Returns the word for a form that a backend must understand although its tensors and formats are common,
  // or "". It is null if the operation has no such form.
  std::string (*rare_form)(const Problem& problem) = nullptr;

  const TensorRole* find_tensor(std::string_view tensor) const;
  // Throws std::logic_error if it has none.
  const TensorRole& tensor(std::string_view tensor) const;
  const AttributeRole* find_attribute(std::string_view key) const;
  std::vector<std::string> names_of(Purpose purpose) const;

  // True if some tensor says where things lie.
  bool has_indices() const {
    return std::ranges::any_of(
        tensors, [](const TensorRole& role) { return role.purpose == Purpose::index && !role.axes.empty(); });
  }
  // Returns the operands that the problem has.
  std::vector<const Tensor*> operands_of(const Problem& problem) const;

  // True if each output is a sum along K of products of two operands.
  bool sums_along_k() const;
  // True if an operand or the result has this axis last, so that the alignment of rows bears on its extent.
  bool is_contiguous(AxisKind kind) const;
  // True if this tensor has the last two axes of the result, exchanged.
  bool is_transposed(std::string_view tensor) const;

  // "x [B?,M,K], scale? [B?,M,K] -> out [B?,M,K]; block, scale_rule"
  std::string text() const;
};

}  // namespace fpconform
