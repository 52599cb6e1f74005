#include "framework/verdict.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>

namespace fpconform {
namespace {

constexpr size_t kMostNotes = 6;

void add_note(std::vector<std::string>& notes, std::string note) {
  if (notes.size() < kMostNotes && !contains(notes, note)) notes.push_back(std::move(note));
}

}  // namespace

std::vector<std::string> Symptoms::names() const {
  std::vector<std::string> result;
  for (size_t i = 0; i < kNames<Symptom>.size(); ++i) {
    if (has(static_cast<Symptom>(i))) result.emplace_back(kNames<Symptom>[i]);
  }
  return result;
}

Element element_of(const Tensor& tensor, int64_t index) {
  std::string position = shape_text(coordinates(tensor.spec().shape, index));
  std::ranges::replace(position, 'x', ',');
  return {fmt::format("{}[{}]", tensor.spec().name, position), &tensor.format(), tensor.code(index)};
}

Shape position_of(const Element& element) {
  Shape position;
  for (const std::string& number : split(element.name.substr(element.name.find('[') + 1), ','))
    position.push_back(std::strtoll(number.c_str(), nullptr, 10));
  return position;
}

int64_t index_of(const Element& element, const Shape& shape) {
  const Shape position = position_of(element);
  int64_t index = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) index = (index * shape[axis]) + position[axis];
  return index;
}

void Strength::add(const Strength& other) {
  outputs += other.outputs;
  pinned += other.pinned;
  nonzero += other.nonzero;
  accept_zero += other.accept_zero;
  caught_above = std::min(caught_above, other.caught_above);
  caught_below = std::min(caught_below, other.caught_below);
  unjudged += other.unjudged;
  padding += other.padding;
  has_tight_output = has_tight_output || other.has_tight_output;
}

Strength Strength::since(const Strength& earlier) const {
  Strength added = *this;
  for (const auto count : {&Strength::outputs, &Strength::pinned, &Strength::nonzero, &Strength::accept_zero,
                           &Strength::unjudged, &Strength::padding})
    added.*count -= earlier.*count;
  return added;
}

std::string Strength::weakness() const {
  if (outputs == 0 && padding > 0 && padding == unjudged)
    return "every output is padding or undefined, and so none is judged";
  if (is_mostly_unjudged()) {
    return fmt::format(
        "{} of {} outputs were not judged, since these inputs allow them to overflow or to be NaN",
        unjudged - padding, outputs + unjudged - padding);
  }
  if (mostly_accepts_zero())
    return fmt::format("{} of {} non-zero outputs would accept zero", accept_zero, nonzero);
  return accepts_half() ? "outputs of half the right size would pass" : "";
}

bool WeakPart::applies_to(const Strength& strength) {
  // Among many small parts, some have a majority of sums that happen to cancel. So it takes nearly all.
  constexpr int64_t kLeastOutputs = 16;
  return strength.nonzero >= kLeastOutputs &&
         (10 * strength.accept_zero >= 9 * strength.nonzero || strength.accepts_half());
}

std::string Verdict::weakness() const {
  if (!why_weak.empty()) return why_weak;
  if (strength.is_weak() || weak_parts.empty()) return strength.weakness();
  const WeakPart& first = weak_parts.front();
  std::string text = fmt::format("in {}, {}", first.name, first.strength.weakness());
  if (weak_parts.size() > 1) text += fmt::format(", and {} parts in all are as weak", weak_parts.size());
  return text;
}

void Verdict::limit_accept_zero(int64_t matrix, int64_t count) {
  const auto part = std::ranges::lower_bound(weak_parts, matrix, {}, &WeakPart::matrix);
  if (part == weak_parts.end() || part->matrix != matrix) return;
  part->strength.accept_zero = std::min(part->strength.accept_zero, count);
  if (!WeakPart::applies_to(part->strength)) weak_parts.erase(part);
}

bool Verdict::shows(Symptom symptom) const {
  return std::ranges::any_of(findings, [&](const auto& finding) { return finding.first.has(symptom); });
}

void Verdict::demand_strength(double must_catch) {
  if (must_catch == 0 || failed()) return;
  std::string lack = weakness();
  if (lack.empty() && strength.caught_error() > must_catch) {
    lack = std::isinf(strength.caught_error())
               ? "it is sure to catch none"
               : fmt::format("it catches one only above {:.2g}", strength.caught_error());
  }
  if (!lack.empty())
    add_finding(Symptom::too_weak,
                fmt::format("it must catch a relative error of {}, but {}", must_catch, lack));
}

bool Verdict::wants_example(Symptoms symptoms) const {
  return std::ranges::count(mismatches, symptoms, &Mismatch::symptoms) < kExamplesPerFinding;
}

void Verdict::add_finding(Symptom symptom, std::string note) {
  ++findings[{symptom}];
  add_note(notes, std::move(note));
}

void Verdict::add(const Verdict& other) {
  strength.add(other.strength);
  wrong += other.wrong;
  largest_error = std::max(largest_error, other.largest_error);
  largest_relative_error = std::max(largest_relative_error, other.largest_relative_error);
  sharp_share = std::max(sharp_share, other.sharp_share);
  for (const auto& [symptoms, count] : other.findings) findings[symptoms] += count;
  for (const Mismatch& mismatch : other.mismatches) {
    if (wants_example(mismatch.symptoms)) mismatches.push_back(mismatch);
  }
  if (why_weak.empty()) why_weak = other.why_weak;
  weak_parts.insert(weak_parts.end(), other.weak_parts.begin(), other.weak_parts.end());
  if (where.empty()) where = other.where;
  if (!first_wrong_tensor) first_wrong_tensor = other.first_wrong_tensor;
  for (const std::string& note : other.notes) add_note(notes, note);
}

}  // namespace fpconform
