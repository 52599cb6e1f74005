#include <numeric>

#include "bringup/coverage/counters.h"

namespace fpconform {

int64_t visit_sample(const OutputReference& reference, int64_t most, const RunVisit& visit) {
  const int64_t size = reference.spec.size();
  const int64_t length =
      std::min(size <= most ? 64 : std::clamp<int64_t>(most / 16, 1, 16), reference.columns);
  const int64_t runs_of_row = ceil_div(reference.columns, length);
  const int64_t runs = ceil_div(size, reference.columns) * runs_of_row;
  // A step that shared a factor with the row's runs would come back to the same columns.
  int64_t step = ceil_div(size, std::max<int64_t>(most, 1));
  while (std::gcd(step, runs_of_row) != 1) ++step;
  int64_t visited = 0;
  for (int64_t run = 0; run < runs; run += step) {
    const int64_t row = run / runs_of_row;
    const int64_t first = run % runs_of_row * length;
    const int64_t end = std::min({first + length, reference.columns, size - (row * reference.columns)});
    if (end <= first) continue;
    const Region region{{row % reference.rows}, rows_between(first, end)};
    visit(row / reference.rows, region, *reference.expect(row / reference.rows, region, {}));
    visited += end - first;
  }
  return visited;
}

const OutputReference* reference_of_output(const Way& way, std::string_view name) {
  const auto found =
      std::ranges::find_if(way.outputs, [&](const OutputReference& each) { return each.spec.name == name; });
  return found == way.outputs.end() ? nullptr : &*found;
}

}  // namespace fpconform
