#include "references/check/joined_verdict.h"

namespace fpconform {

void JoinedVerdict::add(const Subproblem& part, Verdict verdict) {
  padding_ -= part.problem.find_output("out")->size();
  for (Mismatch& example : verdict.mismatches) {
    example.got = part.in_whole(example.got, outputs_);
    for (Element& input : example.inputs) input = part.in_whole(input, outputs_);
  }
  if (verdict.failed()) failed_parts_.push_back(part.name);
  if (verdict.first_wrong_tensor) mark(part, *verdict.first_wrong_tensor);
  if (verdict.rests_on_sharp_tests())
    verdict.where = {"within " + part.name + ": " + join(verdict.where, "; ")};
  verdict.first_wrong_tensor.reset();
  for (WeakPart& weak : verdict.weak_parts) weak.name += " of " + part.name;
  // A subproblem whose inputs allow any output is only counted as unjudged.
  Strength judged = verdict.strength;
  judged.unjudged = judged.padding = 0;
  if (WeakPart::applies_to(judged)) verdict.weak_parts = {{part.name, judged}};
  verdict_.add(verdict);
}

Verdict JoinedVerdict::finish() && {
  constexpr size_t kMostNames = 4;
  verdict_.strength.add({.unjudged = padding_, .padding = padding_});
  if (!marks_) return std::move(verdict_);
  verdict_.where = marks_->places();
  if (const size_t count = failed_parts_.size(); count > kMostNames) {
    failed_parts_.resize(kMostNames);
    failed_parts_.back() = std::to_string(count - kMostNames + 1) + " more";
  }
  verdict_.where.push_back("in " + join(failed_parts_, ", "));
  verdict_.first_wrong_tensor = marks_;
  return std::move(verdict_);
}

void JoinedVerdict::mark(const Subproblem& part, const WrongOutputs& wrong) {
  const TensorSpec& spec = output(outputs_, wrong.spec.name).tensor.spec();
  if (!marks_) marks_ = std::make_shared<WrongOutputs>(WrongOutputs{spec, Marks(spec.size())});
  if (marks_->spec.name != spec.name) return;
  for (int64_t first = 0; first < wrong.is_wrong.size(); first += wrong.spec.columns()) {
    marks_->is_wrong.add_run(part.index_in_whole(wrong.spec, first), wrong.is_wrong, first,
                             wrong.spec.columns());
  }
  marks_->add_counts(wrong);
}

}  // namespace fpconform
