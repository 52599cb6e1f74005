#pragma once

// From a matmul with a matrix of weights for each expert to a grouped one: who gets which rows.

#include "cases/matmul/draft.h"

namespace fpconform {

enum class Grouping : uint8_t {
  offsets,
  masked,  // counts
  listed,  // an expert for each row, with padding between the groups
  routed,  // top k, with a row of out for each of a token's experts
  summed,  // top k, weighed and added up
  along_k,
};

// How the rows are dealt out.
enum class Deal : uint8_t {
  ragged,  // empty groups, groups of one row, and others
  padded,  // the same, and some rows are left over
  edges,   // by the part: all in the first group, all in the last, evenly, or none at either end
};

struct GroupPlan {
  Grouping grouping;
  Deal deal;
  int64_t groups;
  int64_t multiple;  // divides each group's size; with top k, it is that k
  int part;
};

OperandShapes shapes_for(const GroupPlan& plan, const Dimensions& size);

// Adds the index tensors, and gives each group an alpha and a bias of its own if there are any.
void make_grouped(Problem& problem, const GroupPlan& plan, Random& random);
// With groups along K, one scale for all of a row becomes one for each group's part of it.
void repeat_row_scales(Problem& problem, const GroupPlan& plan);

// These put NaN into the rows of A that no group has, and into experts: all of those that have no rows, and
// one scale or element of another.
void poison_padding_rows(Problem& problem, Random& random);
void poison_experts(Problem& problem, Random& random);
// Fills the rows and the experts that are not in use, and all that belongs to them, with NaN or else with the
// largest value.
void poison_unused_parts(Problem& problem, bool with_nan);

}  // namespace fpconform
