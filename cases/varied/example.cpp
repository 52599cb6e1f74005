#include "cases/varied/example.h"

#include <fmt/format.h>

#include <numeric>

#include "framework/error.h"

namespace fpconform::varied {

Example::Example(std::vector<Argument> arguments) : arguments_(std::move(arguments)) {
  for (Argument& each : arguments_) {
    if (!each.traits || each.traits->is_mask) {
      each.role = Role::kept;
    } else if (each.role == Role::logits && each.traits->sign > 0) {
      each.role = Role::varied;
    }
  }
}

const Argument* Example::find(std::string_view name) const {
  const auto found = std::ranges::find(arguments_, name, &Argument::name);
  return found == arguments_.end() ? nullptr : &*found;
}

std::vector<std::string> Example::names(Role role) const {
  std::vector<std::string> found;
  for (const Argument& each : arguments_) {
    if (role == Role::varied ? each.is_varied() : each.role == role) found.push_back(each.name);
  }
  return found;
}

const Traits* Example::find_traits(std::string_view name) const {
  const Argument* const argument = find(name);
  if (argument == nullptr) return nullptr;
  const std::optional<Traits>& traits = argument->traits;
  return traits ? &*traits : nullptr;
}

const Traits& Example::traits(std::string_view name) const {
  const Traits* const found = find_traits(name);
  if (found == nullptr) throw UsageError(fmt::format("{} is no tensor that may be varied", name));
  return *found;
}

int64_t Example::size_of(std::string_view name) const {
  const Shape& shape = find(name)->shape;
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string Example::partner_of(const std::string& name) const {
  for (const Argument& each : arguments_) {
    if (each.is_varied() && each.shape == find(name)->shape) return each.name;
  }
  return name;
}

std::vector<std::string> Example::targets_of(const Edit& edit) const {
  if (!is_value_edit(edit.name)) return {};
  return edit.target == kAll ? names(Role::varied) : std::vector{edit.target};
}

void Example::edit(const Edit& edit, const std::string& name, Matrix matrix, std::span<const double> partner,
                   uint64_t seed, int turn) const {
  edit_values(edit, traits(name), matrix, partner, Random(seed, name + ":" + edit.name, turn));
}

bool Example::may_poison(std::string_view name) const {
  const Traits* const found = find_traits(name);
  return found != nullptr && (find(name)->is_varied() || !found->is_all_zeros());
}

void Example::require_known(const Case& test) const {
  for (const Edit& edit : test.edits) {
    if (is_value_edit(edit.name) || edit.name == kUnread || contains(kHistories, edit.name)) {
      if (edit.target != kAll) at_origin("the case " + test.id(), [&] { traits(edit.target); });
      continue;
    }
    const auto offers_it = [&](const Argument& each) {
      return contains(each.layouts,
                      Edit{edit.target == kAll ? each.name : edit.target, edit.name, edit.amount});
    };
    if (std::ranges::none_of(arguments_, offers_it)) {
      throw UsageError(fmt::format("the case {} has the edit {}, which does not exist for these inputs",
                                   test.id(), edit.text()));
    }
  }
}

}  // namespace fpconform::varied
