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

int64_t Subproblem::index_in_whole(const TensorSpec& tensor, int64_t index) const {
  return origins_.at(tensor.name).starts[index / tensor.columns()] + (index % tensor.columns());
}

std::vector<bool> Subproblem::flags_from(const std::vector<bool>& whole, std::string_view output) const {
  const TensorSpec& spec = *problem.find_output(output);
  std::vector<bool> flags(static_cast<size_t>(spec.size()));
  for (int64_t i = 0; i < spec.size(); ++i) flags[i] = whole[index_in_whole(spec, i)];
  return flags;
}

Outputs Subproblem::outputs_from(const Outputs& whole) const {
  Outputs outputs;
  for (const TensorSpec& spec : problem.outputs) {
    const Output* const all = find_output(whole, spec.name);
    if (all == nullptr) continue;
    Output& some = outputs.emplace_back(Output{rows_of(all->tensor, spec, origins_.at(spec.name).starts)});
    if (!all->unwritten.empty()) some.unwritten = flags_from(all->unwritten, spec.name);
    if (!contains(some.unwritten, true)) some.unwritten.clear();
  }
  return outputs;
}

Element Subproblem::in_whole(const Element& element, const Outputs& whole) const {
  const auto origin = origins_.find(element.name.substr(0, element.name.find('[')));
  if (origin == origins_.end()) return element;
  const TensorSpec* const given = problem.find_output(origin->first);
  const TensorSpec& tensor = given == nullptr ? problem.input(origin->first).spec() : *given;
  return element_of(
      given == nullptr ? whole_->input(origin->second.tensor) : output(whole, tensor.name).tensor,
      index_in_whole(tensor, index_of(element, tensor.shape)));
}

void compute_subproblems(const Problem& problem, Outputs& outputs, ForEachSubproblem* subproblems,
                         void (*compute)(const Problem& problem, Outputs& outputs)) {
  subproblems(problem, [&](const Subproblem& part) {
    Outputs outputs_of_part = part.outputs_from(outputs);
    compute(part.problem, outputs_of_part);
    for (const Output& each : outputs_of_part) {
      Tensor& whole = output(outputs, each.tensor.spec().name).tensor;
      for (int64_t i = 0; i < each.tensor.size(); ++i)
        whole.set_code(part.index_in_whole(each.tensor.spec(), i), each.tensor.code(i));
    }
    return true;
  });
}

}  // namespace fpconform
