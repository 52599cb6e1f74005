#pragma once

// A subproblem is a smaller problem that is made of rows of a larger one's tensors. Some operations consist
// of subproblems of a plainer operation: a matmul for each group, or an attention for each sequence.

#include <functional>
#include <map>

#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// For each row of a subproblem's tensor, this is the index at which it starts in the whole's tensor.
using RowStarts = std::vector<int64_t>;

// Returns the starts of `count` rows of `length` elements, from row `first` on.
RowStarts consecutive_rows(int64_t first, int64_t count, int64_t length);

class Subproblem {
 public:
  // It starts with the attributes of the whole, which must outlive it.
  Subproblem(const Problem& whole, std::string op, std::string title)
      : name(std::move(title)), problem{std::move(op), whole.attributes}, whole_(&whole) {}

  // Adds some rows of `source` as the input `as`.
  void take(const Tensor& source, const std::string& as, Shape shape, RowStarts starts);
  // Adds all of the whole's input, if the whole has it.
  void share(std::string_view input);
  // Adds an output that stands for some rows of the whole's.
  void give(const TensorSpec& target, Shape shape, RowStarts starts);

  Outputs outputs_from(const Outputs& whole) const;
  // Returns the flags of the elements that the subproblem has of one of the whole's outputs.
  std::vector<bool> flags_from(const std::vector<bool>& whole, std::string_view output) const;
  int64_t index_in_whole(const TensorSpec& tensor, int64_t index) const;
  // Names an element by its place in the whole. An input that the subproblem made up stays as it is.
  Element in_whole(const Element& element, const Outputs& whole) const;

  std::string name;  // such as "group 3"
  Problem problem;

 private:
  struct Origin {
    std::string tensor;
    RowStarts starts;
  };

  const Problem* whole_;
  std::map<std::string, Origin> origins_;
};

// The visit returns false to stop. Outputs that lie in no subproblem are padding.
using SubproblemVisit = std::function<bool(const Subproblem& part)>;
using ForEachSubproblem = void(const Problem& problem, const SubproblemVisit& visit);

void compute_subproblems(const Problem& problem, Outputs& outputs, ForEachSubproblem* subproblems,
                         void (*compute)(const Problem& problem, Outputs& outputs));

}  // namespace fpconform
