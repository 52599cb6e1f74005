#include "references/subproblem.h"

namespace fpconform {
namespace {

Tensor rows_of(const Tensor& source, TensorSpec spec, const RowStarts& starts) {
  Tensor part(std::move(spec));
  const int64_t width = source.format().bytes();
  const int64_t bytes = part.spec().columns() * width;
  for (int64_t row = 0; row < std::ssize(starts); ++row)
    std::copy_n(source.bytes().begin() + (starts[row] * width), bytes, part.bytes().begin() + (row * bytes));
  return part;
}

int64_t index_at(const Shape& shape, const Shape& position) {
  int64_t index = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) index = (index * shape[axis]) + position[axis];
  return index;
}

// The verdicts on the pieces, in the terms of the whole.
class JoinedVerdict {
 public:
  explicit JoinedVerdict(const Outputs& outputs) : outputs_(outputs) {}

  void add(const Subproblem& piece, Verdict own) {
    for (Mismatch& example : own.mismatches) {
      example.got = piece.in_whole(example.got, outputs_);
      for (Element& input : example.inputs) input = piece.in_whole(input, outputs_);
    }
    if (own.failed()) failed_pieces_.push_back(piece.name);
    if (own.first_wrong_tensor) mark(piece, *own.first_wrong_tensor);
    if (own.rests_on_sharp_tests()) own.where = {"within " + piece.name + ": " + join(own.where, "; ")};
    own.first_wrong_tensor.reset();
    for (WeakPart& part : own.weak_parts) part.name += " of " + piece.name;
    // A piece whose inputs allow any output is only counted as unjudged.
    Strength judged = own.strength;
    judged.unjudged = judged.padding = 0;
    if (WeakPart::applies_to(judged)) own.weak_parts = {{piece.name, judged}};
    verdict_.add(own);
  }

  bool has_failed() const { return verdict_.failed(); }

  Verdict finish() && {
    constexpr size_t kMostNames = 4;
    if (!marks_) return std::move(verdict_);
    verdict_.where = marks_->places();
    if (const size_t count = failed_pieces_.size(); count > kMostNames) {
      failed_pieces_.resize(kMostNames);
      failed_pieces_.back() = std::to_string(count - kMostNames + 1) + " more";
    }
    verdict_.where.push_back("in " + join(failed_pieces_, ", "));
    verdict_.first_wrong_tensor = marks_;
    return std::move(verdict_);
  }

 private:
  void mark(const Subproblem& piece, const WrongOutputs& own) {
    const TensorSpec& spec = output(outputs_, own.spec.name).tensor.spec();
    if (!marks_) marks_ = std::make_shared<WrongOutputs>(WrongOutputs{spec, Marks(spec.size())});
    if (marks_->spec.name != spec.name) return;
    for (int64_t first = 0; first < own.is_wrong.size(); first += own.spec.columns())
      marks_->is_wrong.add_run(piece.index_in_whole(own.spec, first), own.is_wrong, first,
                               own.spec.columns());
    marks_->add_counts(own);
  }

  const Outputs& outputs_;
  Verdict verdict_;
  std::shared_ptr<WrongOutputs> marks_;
  std::vector<std::string> failed_pieces_;
};

}  // namespace

RowStarts consecutive_rows(int64_t first, int64_t count, int64_t length) {
  RowStarts starts(static_cast<size_t>(count));
  for (int64_t row = 0; row < count; ++row) starts[row] = (first + row) * length;
  return starts;
}

void Subproblem::take(const Tensor& source, const std::string& as, Shape shape, RowStarts starts) {
  problem.inputs.push_back(rows_of(source, {as, &source.format(), std::move(shape)}, starts));
  origins_[as] = {source.spec().name, std::move(starts)};
}

void Subproblem::share(std::string_view input) {
  if (const Tensor* const tensor = whole_->find_input(input)) problem.inputs.push_back(*tensor);
}

void Subproblem::give(const TensorSpec& target, Shape shape, RowStarts starts) {
  problem.add_output(target.name, *target.format, std::move(shape));
  origins_[target.name] = {target.name, std::move(starts)};
}

int64_t Subproblem::index_in_whole(const TensorSpec& own, int64_t index) const {
  return origins_.at(own.name).starts[index / own.columns()] + (index % own.columns());
}

Outputs Subproblem::outputs_from(const Outputs& whole) const {
  Outputs outputs;
  for (const TensorSpec& spec : problem.outputs) {
    const Output& all = output(whole, spec.name);
    Output& own = outputs.emplace_back(Output{rows_of(all.tensor, spec, origins_.at(spec.name).starts)});
    own.needs_only_first_wrong = all.needs_only_first_wrong;
    for (int64_t i = 0; !all.unwritten.empty() && i < own.tensor.size(); ++i)
      own.unwritten.push_back(all.unwritten[index_in_whole(spec, i)]);
    if (!contains(own.unwritten, true)) own.unwritten.clear();
  }
  return outputs;
}

Element Subproblem::in_whole(const Element& element, const Outputs& whole) const {
  const auto origin = origins_.find(element.name.substr(0, element.name.find('[')));
  if (origin == origins_.end()) return element;
  const TensorSpec* const given = problem.find_output(origin->first);
  const TensorSpec& own = given == nullptr ? problem.input(origin->first).spec() : *given;
  return element_of(given == nullptr ? whole_->input(origin->second.tensor) : output(whole, own.name).tensor,
                    index_in_whole(own, index_at(own.shape, position_of(element))));
}

Verdict judge_in_pieces(const Problem& problem, const Outputs& outputs, const Declaration& declaration,
                        ForEachSubproblem* pieces, Judge* judge) {
  const Output& out = output(outputs, "out");
  if (out.expectations != nullptr)
    out.expectations->assign(out.tensor.size(),
                             {Acceptance::anything(out.tensor.format()), kNan, 0, Unjudged::as_padding});
  JoinedVerdict joined(outputs);
  int64_t padding = out.tensor.size();
  pieces(problem, [&](const Subproblem& piece) {
    Outputs own = piece.outputs_from(outputs);
    Output& own_out = output(own, "out");
    padding -= own_out.tensor.size();
    const auto in_whole = [&](int64_t index) { return piece.index_in_whole(own_out.tensor.spec(), index); };
    std::vector<Expectation> expected;
    std::vector<bool> unjudged;
    if (out.expectations != nullptr) own_out.expectations = &expected;
    if (out.unjudged != nullptr) {
      for (int64_t i = 0; i < own_out.tensor.size(); ++i) unjudged.push_back((*out.unjudged)[in_whole(i)]);
      own_out.unjudged = &unjudged;
    }
    joined.add(piece, judge(piece.problem, own, declaration));
    for (int64_t i = 0; i < std::ssize(expected); ++i) (*out.expectations)[in_whole(i)] = expected[i];
    return !out.needs_only_first_wrong || !joined.has_failed();
  });
  Verdict verdict = std::move(joined).finish();
  verdict.strength.add({.unjudged = padding, .padding = padding});
  return verdict;
}

void compute_in_pieces(const Problem& problem, Outputs& outputs, ForEachSubproblem* pieces,
                       void (*compute)(const Problem& problem, Outputs& outputs)) {
  pieces(problem, [&](const Subproblem& piece) {
    Outputs own = piece.outputs_from(outputs);
    compute(piece.problem, own);
    for (const Output& each : own) {
      Tensor& whole = output(outputs, each.tensor.spec().name).tensor;
      for (int64_t i = 0; i < each.tensor.size(); ++i)
        whole.set_code(piece.index_in_whole(each.tensor.spec(), i), each.tensor.code(i));
    }
    return true;
  });
}

}  // namespace fpconform
