#include "cases/varied/varied_case.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "framework/error.h"
#include "framework/lists.h"
#include "framework/tensor.h"

namespace fpconform::varied {
namespace {

constexpr int64_t kLargestNamedSize = int64_t{1} << 31;
constexpr int kRepeatedLaunches = 32;

Edit parse_edit(const std::string& text, const std::string& id) {
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0)
    throw UsageError(fmt::format("'{}' in the case {} is not like x:scale+8", text, id));
  Edit edit{text.substr(0, colon), normalized(text.substr(colon + 1))};
  const size_t sign = edit.name.find_last_not_of("0123456789");
  if (sign + 1 < edit.name.size() && sign != std::string::npos && contains("+-", edit.name[sign])) {
    const auto amount =
        static_cast<int>(parse_integer("an edit's amount", edit.name.substr(sign + 1), 0, 99));
    edit.amount = edit.name[sign] == '-' ? -amount : amount;
    edit.name.erase(sign);
  }
  return edit;
}

Setup parse_setup(const std::string& text, const std::string& id, const Parameters& parameters) {
  Setup setup = parameters.example;
  std::vector<size_t> chosen(parameters.options.size());
  for (const std::string& field :
       normalized(text) == "example" ? std::vector<std::string>{} : fields_of(text, ',')) {
    const std::vector<std::string> sides = fields_of(field, '=');
    const std::string name = sides.size() == 2 ? sides[0] : "";
    const auto axis = std::ranges::find(setup.axes, name, &Axis::name);
    const auto option = std::ranges::find(parameters.options, name, &Option::name);
    if (axis != setup.axes.end()) {
      axis->size = parse_integer(name, sides[1], 0, kLargestNamedSize);
      if (axis->size % axis->multiple != 0)
        throw UsageError(fmt::format("{} in the case {} is no multiple of {}", field, id, axis->multiple));
    } else if (option != parameters.options.end()) {
      chosen[option - parameters.options.begin()] =
          parse_choice(name, sides[1], texts_of(option->values, normalized));
    } else {
      throw UsageError(fmt::format("'{}' in the case {} is no option, and no size of an axis, as in {}",
                                   field, id, parameters.example.text()));
    }
  }
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (chosen[i] != 0)
      setup.options.emplace_back(parameters.options[i].name, parameters.options[i].values[chosen[i]]);
  }
  return setup;
}

// Returns nothing for a pattern that is no whole id.
std::optional<Case> parse_case(const std::string& id, const Parameters& parameters) {
  const std::vector<std::string> parts = fields_of(id, '/');
  if (parts.size() != 3 || parts[2].empty() || !contains(kNames<Kind>, normalized(parts[0])) ||
      contains(id, '*'))
    return std::nullopt;
  Case test{parse<Kind>("kind", parts[0]), {}, parse_setup(parts[2], id, parameters)};
  if (normalized(parts[1]) == "ordinary") return test;
  for (const std::string& edit : fields_of(parts[1], ',')) test.edits.push_back(parse_edit(edit, id));
  return test;
}

bool may_select_kind(std::string_view pattern, std::string_view kind) {
  const size_t end = pattern.find_first_of("*/");
  const bool goes_on = end != std::string_view::npos && pattern[end] == '*';
  return goes_on ? kind.starts_with(pattern.substr(0, end)) : kind == pattern.substr(0, end);
}

bool fits_any(const std::vector<std::string>& patterns, const Case& test) {
  return matches_any(patterns, normalized(test.id()) + "/");
}

}  // namespace

std::vector<std::string> fields_of(std::string_view text, char separator) {
  std::vector<std::string> fields;
  for (const auto field : std::views::split(text, separator)) {
    std::string& each = fields.emplace_back(field.begin(), field.end());
    each.erase(each.find_last_not_of(" \t\r\n") + 1);
    each.erase(0, each.find_first_not_of(" \t\r\n"));
  }
  return fields;
}

std::string Edit::text() const {
  return amount == 0 ? target + ":" + name : fmt::format("{}:{}{:+}", target, name, amount);
}

std::string text_of(const Edits& edits) {
  return edits.empty() ? "ordinary" : join(texts_of(edits, &Edit::text), ",");
}

int64_t Axis::fitted(int64_t wanted) const { return round_up(std::max<int64_t>(wanted, 1), multiple); }

std::string Setup::text() const {
  std::vector<std::string> fields =
      texts_of(axes, [](const Axis& axis) { return fmt::format("{}={}", axis.name, axis.size); });
  add_new(fields, pair_texts(options, "="));
  return fields.empty() ? "example" : join(fields, ",");
}

Setup Setup::resized(size_t axis, int64_t size) const {
  Setup other = *this;
  other.axes[axis].size = axes[axis].fitted(size);
  return other;
}

void Parameters::check() const {
  const auto check_word = [](const std::string& word, std::vector<std::string>& earlier) {
    if (word.empty() || word.find_first_of("/,=*;! \t\r\n") != std::string::npos)
      throw UsageError(
          fmt::format("'{}' cannot stand in a case's id: use letters, digits, _, - and .", word));
    if (contains(earlier, word)) throw UsageError(word + " is given twice");
    earlier.push_back(word);
  };
  std::vector<std::string> names;
  for (const Axis& axis : example.axes) {
    check_word(axis.name, names);
    if (axis.size < 1 || axis.multiple < 1 || axis.size % axis.multiple != 0) {
      throw UsageError(
          fmt::format("{}={} in the example is no multiple of {}", axis.name, axis.size, axis.multiple));
    }
  }
  for (const Option& option : options) {
    check_word(option.name, names);
    std::vector<std::string> values;
    for (const std::string& value : option.values) check_word(normalized(value), values);
  }
}

Case Case::with(Edits others) const {
  return others.empty() ? ordinary(setup) : Case{kind, std::move(others), setup};
}

std::string Case::id() const { return fmt::format("{}/{}/{}", name_of(kind), text_of(edits), setup.text()); }

bool Case::has(std::string_view edit) const { return std::ranges::count(edits, edit, &Edit::name) != 0; }

bool Case::may_give(std::string_view special) const {
  return special == "minus infinity" && (has("hidden-blocks") || has("hidden-rows"));
}

std::vector<Setup> Case::earlier_calls() const {
  std::vector<Setup> calls;
  // The kernel may decline some axis, so each is changed alone.
  for (size_t axis = 0; axis < setup.axes.size(); ++axis) {
    const auto& [name, size, multiple] = setup.axes[axis];
    if (has(kAfterLarger)) calls.push_back(setup.resized(axis, (2 * size) + multiple));
    if (has(kAfterSmaller)) calls.push_back(setup.resized(axis, size / multiple / 2 * multiple));
  }
  return calls;
}

int Case::launches() const { return has(kRepeated) ? kRepeatedLaunches : 1; }

bool may_select(std::string_view pattern) {
  return std::ranges::any_of(kNames<Kind>, [&](const char* kind) { return may_select_kind(pattern, kind); });
}

Selection::Selection(const std::vector<std::string>& patterns, const Parameters& parameters) {
  for (const std::string& typed : patterns) {
    std::string pattern = normalized(typed);
    const bool is_unwanted = pattern.starts_with('!');
    if (std::optional<Case> test = is_unwanted ? std::nullopt : parse_case(typed, parameters)) {
      named_.push_back(*std::move(test));
      continue;
    }
    pattern.erase(pattern.find_last_not_of('/') + 1);
    if (is_unwanted) pattern.erase(0, 1);
    if (!may_select(pattern)) {
      throw UsageError(
          fmt::format("'{}' selects no case: ids start with {}", pattern, fmt::join(kNames<Kind>, ", ")));
    }
    (is_unwanted ? unwanted_ : wanted_).push_back(pattern == "*" ? pattern : pattern + "/*");
  }
  if (named_.empty() && wanted_.empty()) wanted_ = {"*"};
}

bool Selection::may_take(Kind kind) const {
  return std::ranges::any_of(wanted_,
                             [&](const std::string& each) { return may_select_kind(each, name_of(kind)); });
}

bool Selection::takes(const Case& test) const {
  return (fits_any(wanted_, test) || std::ranges::count(named_, test.id(), &Case::id) != 0) &&
         !leaves_out(test);
}

bool Selection::leaves_out(const Case& test) const { return fits_any(unwanted_, test); }

}  // namespace fpconform::varied
