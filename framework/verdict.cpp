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

void Strength::add(const Strength& other) {
  outputs += other.outputs;
  pinned += other.pinned;
  nonzero += other.nonzero;
  accept_zero += other.accept_zero;
  caught_above = std::min(caught_above, other.caught_above);
  caught_below = std::min(caught_below, other.caught_below);
}

bool Verdict::shows(Symptom symptom) const {
  return std::ranges::any_of(findings, [&](const auto& finding) { return finding.first.has(symptom); });
}

void Verdict::demand_strength(double must_catch) {
  if (must_catch == 0 || failed()) return;
  std::string lack = why_weak;
  if (lack.empty() && strength.is_weak()) lack = "most outputs would accept zero";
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
  if (where.empty()) where = other.where;
  if (!first_wrong_tensor) first_wrong_tensor = other.first_wrong_tensor;
  for (const std::string& note : other.notes) add_note(notes, note);
}

}  // namespace fpconform
