#include "bringup/coverage/coverage.h"

#include "bringup/coverage/counters.h"
#include "framework/float_environment.h"

namespace fpconform {
namespace {

std::string start_of_id(std::string_view id, size_t parts) {
  std::vector<std::string> words = split(id, '/');
  words.resize(std::min(words.size(), parts));
  return join(words, "/");
}

// A conversion's rounding mode and a quantizer's scheme make another instruction, and a matmul's scales do
// not, so their families have three and two parts of the id.
CoverGroup count_plain_problem(std::string_view id, const Problem& problem, const Outputs& outputs,
                               const Declaration& declaration, int64_t share) {
  const Operation& operation = find_operation(problem.op);
  CoverGroup group{.family = start_of_id(id, 1), .inputs = problem.find_output("out")->size()};
  if (!operation.uses_accumulator) {
    group.family = start_of_id(id, 3);
    count_pointwise(problem, outputs, declaration, group);
  } else if (operation.signature.sums_along_k()) {
    group.family = start_of_id(id, 2);
    count_dot_products(problem, outputs, declaration, share, group);
  }
  return group;
}

}  // namespace

CoverGroup count_corners(std::string_view id, const Problem& problem, const Outputs& outputs,
                         const Declaration& declaration) {
  const DefaultFloatEnvironment environment;
  ForEachSubproblem* const subproblems = find_operation(problem.op).subproblems;
  if (subproblems == nullptr) return count_plain_problem(id, problem, outputs, declaration, 1);
  std::vector<CoverGroup> groups;
  subproblems(problem, [&](const Subproblem& each) {
    const int64_t share =
        ceil_div(problem.find_output("out")->size(), each.problem.find_output("out")->size());
    add_coverage(groups,
                 count_plain_problem(id, each.problem, each.outputs_from(outputs), declaration, share));
    return true;
  });
  return groups.empty()
             ? CoverGroup{.family = start_of_id(id, 3), .inputs = problem.find_output("out")->size()}
             : groups.front();
}

}  // namespace fpconform
