#pragma once

// Some operations are several of a plainer one, on rows that index tensors pick: a matmul for each group, an
// attention for each sequence. They are judged, and explained, piece by piece.

#include <functional>
#include <map>

#include "framework/declaration.h"
#include "framework/problem.h"
#include "framework/verdict.h"

namespace fpconform {

// For each row of a tensor of a piece, the index in the whole's tensor at which it starts.
using RowStarts = std::vector<int64_t>;

// Of `count` rows of `length` elements, from row `first` on.
RowStarts consecutive_rows(int64_t first, int64_t count, int64_t length);

class Subproblem {
 public:
  // It has the attributes of the whole, which must outlive it.
  Subproblem(const Problem& whole, std::string op, std::string own_name)
      : name(std::move(own_name)), problem{std::move(op), whole.attributes}, whole_(&whole) {}

  void take(const Tensor& source, const std::string& as, Shape shape, RowStarts starts);
  // All of the whole's input, if it has that.
  void share(std::string_view input);
  void give(const TensorSpec& target, Shape shape, RowStarts starts);

  Outputs outputs_from(const Outputs& whole) const;
  int64_t index_in_whole(const TensorSpec& own, int64_t index) const;
  // An input that the piece made up stays as it is.
  Element in_whole(const Element& element, const Outputs& whole) const;

  std::string name;  // "group 3"
  Problem problem;

 private:
  struct Origin {
    std::string tensor;
    RowStarts starts;
  };

  const Problem* whole_;
  std::map<std::string, Origin> origins_;
};

// The visit returns false to stop. Outputs that lie in no piece are not judged.
using SubproblemVisit = std::function<bool(const Subproblem& piece)>;
using ForEachSubproblem = void(const Problem& problem, const SubproblemVisit& visit);
using Judge = Verdict(const Problem& problem, const Outputs& outputs, const Declaration& declaration);

Verdict judge_in_pieces(const Problem& problem, const Outputs& outputs, const Declaration& declaration,
                        ForEachSubproblem* pieces, Judge* judge);

void compute_in_pieces(const Problem& problem, Outputs& outputs, ForEachSubproblem* pieces,
                       void (*compute)(const Problem& problem, Outputs& outputs));

}  // namespace fpconform
