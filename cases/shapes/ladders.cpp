#include "cases/shapes/ladders.h"

#include <map>

namespace fpconform {
namespace {

// A kernel's limits are mostly powers of two, so most rungs lie halfway between two of those.
constexpr std::array<int64_t, 15> kRungs{6,    12,   24,   48,    96,    192,   384,  768,
                                         1536, 3072, 6144, 12288, 16384, 32768, 65536};
// No model has deeper heads, and no kernel need decline them.
constexpr int64_t kDeepestHead = 768;
// Each head, group, sequence or batch item is judged by itself, which makes thousands of them dear.
constexpr int64_t kManyItems = 1536;

// One axis climbs, and the others stay.
struct Ladder {
  Shape foot;
  size_t axis;
  int64_t standard_top = kRungs.back();  // the higher rungs are in the full tier
  bool passes_grid = false;              // the highest is in the standard tier all the same
  int64_t top = kRungs.back();
};

std::vector<Ladder> ladders_in(const Space& space) {
  if (&space == &matmul_space()) {
    return {{{1, 8, 16}, 0},
            {{1, 1, 32}, 1},
            {{1, 4, 1}, 2},
            {{4, 8, 1}, 2, 16384},
            {{17, 1, 16}, 1, 6144},
            {{33, 16, 1}, 2, 6144},
            {{1, 1, 2, 8}, 0, kManyItems}};
  }
  if (&space == &weight_only_space())
    return {{{1, 2, 16}, 0}, {{1, 1, 64}, 1}, {{1, 4, 1}, 2}, {{9, 4, 1}, 2, 16384}};
  if (&space == &attention_space()) {
    return {{{1, 1, 1, 3, 16}, 0, kManyItems},
            {{1, 1, 1, 3, 16}, 1, kManyItems, true},
            {{1, 1, 1, 3, 16}, 2},
            {{2, 1, 1, 1, 16}, 3},
            {{1, 1, 17, 1, 16}, 3, 6144},
            {.foot = {2, 1, 3, 33, 1}, .axis = 4, .top = kDeepestHead}};
  }
  if (&space == &paged_space()) {
    return {{{1, 1, 1, 1, 3, 16, 2}, 0, kManyItems, true},
            {{1, 1, 1, 1, 3, 16, 2}, 1, kManyItems},
            {{1, 1, 1, 1, 3, 16, 2}, 2, 384},
            {.foot = {1, 1, 1, 1, 1, 16, 16}, .axis = 3, .standard_top = 768, .top = 6144},
            {{1, 2, 1, 1, 1, 16, 16}, 4},
            {{2, 1, 1, 5, 1, 16, 64}, 4, 6144},
            {.foot = {2, 2, 1, 1, 33, 1, 16}, .axis = 5, .top = kDeepestHead},
            {{2, 1, 1, 1, 300, 16, 1}, 6, 3072}};
  }
  if (&space == &routed_space()) {
    return {{{2, 2, 8, 4, 16}, 1, kManyItems},
            {{2, 4, 1, 2, 16}, 2},
            {{2, 2, 1, 1, 16}, 3},
            {{2, 2, 1, 4, 1}, 4}};
  }
  if (&space == &matrix_space()) return {{{1, 4}, 0}, {{1, 1}, 1}, {{5, 1}, 1, 16384}};
  if (&space == &pointwise_space()) return {{{1}, 0}};
  return {{{1, 2, 4, 16}, 0, kManyItems}, {{2, 1, 4, 16}, 1}, {{2, 1, 1, 16}, 2}, {{2, 1, 4, 1}, 3}};
}

std::vector<Rung> climbed(const Space& space) {
  std::vector<Rung> rungs;
  for (const Ladder& ladder : ladders_in(space)) {
    for (const int64_t extent : kRungs) {
      if (extent > ladder.top) break;
      Shape shape = ladder.foot;
      shape[ladder.axis] = extent;
      // Each head of K and V has one of Q, and a paged sequence has a key for each of its queries.
      if (ladder.axis > 0 && space.axes_of(shape)[ladder.axis - 1] == "H") shape[ladder.axis - 1] = extent;
      if (&space == &paged_space()) shape[4] = std::max(shape[4], shape[3]);
      const bool is_standard =
          extent <= ladder.standard_top || (ladder.passes_grid && extent == kRungs.back());
      rungs.push_back({shape, is_standard ? Tier::standard : Tier::full});
    }
  }
  return rungs;
}

}  // namespace

std::vector<Shape> hazard_shapes(const Space& space) {
  if (&space == &matmul_space() || &space == &weight_only_space()) {
    std::vector<Shape> shapes{{1, 40, 256},  {1, 8, 4224},  {4, 136, 288}, {16, 64, 128}, {33, 1, 1152},
                              {7, 16, 2176}, {130, 33, 96}, {520, 8, 33},  {2, 1040, 32}, {64, 16, 512}};
    if (&space == &matmul_space()) shapes.push_back({3, 5, 24, 160});
    return shapes;
  }
  if (&space == &attention_space()) {
    return {{4, 2, 1, 70, 64},  {2, 1, 1, 2056, 32},    {8, 1, 4, 257, 128}, {1, 1, 64, 64, 64},
            {2, 2, 33, 7, 80},  {1, 1, 130, 200, 16},   {3, 3, 5, 1, 32},    {1, 1, 17, 1030, 32},
            {2, 1, 3, 40, 256}, {2, 2, 9, 33, 192, 128}};
  }
  if (&space == &paged_space()) {
    return {{5, 4, 2, 1, 75, 64, 16},   {2, 2, 1, 1, 2056, 16, 16}, {2, 8, 1, 1, 300, 32, 256},
            {3, 4, 1, 5, 150, 32, 128}, {2, 2, 2, 33, 129, 32, 64}, {9, 1, 1, 1, 20, 128, 1},
            {2, 2, 1, 3, 1030, 16, 32}, {2, 2, 1, 70, 128, 16, 8},  {33, 2, 1, 1, 7, 32, 4},
            {2, 2, 1, 2, 700, 16, 544}, {1, 3, 1, 1, 64, 256, 48}};
  }
  if (&space == &matrix_space())
    return {{1, 4224}, {1, 96}, {3, 1032}, {8, 33}, {33, 256}, {130, 160}, {64, 128}, {2, 8200}, {520, 8}};
  if (&space == &pointwise_space()) return {{5, 33}, {64, 128}};
  return {{1, 5, 40, 256}, {8, 1, 16, 128},  {4, 3, 16, 1152}, {8, 33, 33, 128},
          {3, 300, 8, 64}, {64, 130, 8, 32}, {2, 16, 136, 96}};
}

std::span<const Rung> ladders_of(const Space& space) {
  static const std::map<const Space*, std::vector<Rung>> shapes = [] {
    std::map<const Space*, std::vector<Rung>> all;
    for (const Space* each :
         {&matmul_space(), &weight_only_space(), &attention_space(), &paged_space(), &grouped_space(),
          &masked_space(), &routed_space(), &matrix_space(), &pointwise_space()})
      all[each] = climbed(*each);
    return all;
  }();
  return shapes.at(&space);
}

}  // namespace fpconform
