#pragma once

// The sharp tests: outputs that are within the proven bound are held to what the declared arithmetic really
// loses on these inputs. docs/bounds.md has the method.

#include <map>
#include <optional>
#include <vector>

#include "references/check/reference.h"
#include "references/check/suspects.h"

namespace fpconform {

class SharpTests {
 public:
  // With `is_hasty`, the tests give up on a group early if it is far over its limit, and take no time to
  // weigh rows and columns by how hard they are.
  SharpTests(const OutputReference& reference, const Tensor& got, bool is_hasty)
      : reference_(reference), got_(got), is_hasty_(is_hasty) {}

  // A proof that has a matrix's estimates at hand starts its search for suspects, and fills in every block of
  // it. Starting it again does nothing.
  void start_search(int64_t matrix);
  SuspectSearch& search_of(int64_t matrix) { return searches_.at(matrix); }

  // Returns the proof's verdict with what the tests find, or with the strength that they add.
  Verdict run(const Verdict& proven);

 private:
  const std::vector<ReplayableMatrices>& replays();

  const OutputReference& reference_;
  const Tensor& got_;
  bool is_hasty_;
  std::optional<std::vector<ReplayableMatrices>> replays_;
  std::map<int64_t, SuspectSearch> searches_;
};

}  // namespace fpconform
