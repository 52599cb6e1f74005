#include "cases/shapes/classes.h"

#include <map>
#include "cases/shapes/cover.h"
#include "cases/shapes/space.h"

namespace fpconform {
namespace {

using Shapes = std::vector<Shape>;

// Past 16-bit indices, and past the 65,535 blocks of a grid's second and third dimension.
constexpr int64_t kPastGrid = 65539;

// 1, small, just under a tile, on one, just over one, whole vectors that fill no tile, and many tiles. The
// members start at different sizes for each axis, so that not only equal sizes meet.
AxisClasses coarse_rows() {
  return {{1},
          {3, 8, 2, 5, 4, 7},
          {31, 15, 63, 127},
          {64, 16, 32, 128, 256},
          {17, 129, 33, 257, 65},
          {24, 96, 48, 160, 288},
          {520, 1030, 2056}};
}
AxisClasses coarse_columns() {
  return {{1},
          {8, 2, 5, 4, 3},
          {63, 127, 15, 31, 255},
          {128, 32, 256, 16, 64},
          {33, 65, 257, 17, 129},
          {48, 264, 80, 160, 40, 192},
          {1040, 640, 2112}};
}
AxisClasses coarse_depths() {
  return {{1, 4, 7, 8},       {127, 31, 255, 63},           {256, 128, 64, 512, 32},
          {129, 33, 257, 65}, {288, 48, 160, 96, 272, 416}, {384, 640, 1152, 896},
          {2176, 4224, 2080}};
}

AxisClasses fine_rows() {
  return {{1},
          {2},
          {3, 4},
          {5, 8, 7},
          {9, 12, 15},
          {16},
          {17, 24, 31},
          {32},
          {33, 48, 63},
          {64},
          {65, 96, 127},
          {128},
          {129, 192, 255},
          {256},
          {257, 320, 384},
          {512, 1024},
          {513, 777, 1000},
          {1025, 2049, 4097}};
}
AxisClasses fine_columns() {
  return {{1},
          {2, 4, 7, 8},
          {15, 31, 63, 127},
          {16, 32, 64},
          {17, 33, 65, 129, 257},
          {24, 40, 72, 136, 264},
          {48, 80, 144, 272},
          {96, 160, 288},
          {192, 320, 576},
          {128, 384, 640},
          {256, 512, 1024},
          {1025, 1040, 2112},
          {4096, 4224, 7168}};
}
AxisClasses fine_depths() {
  return {{1, 2, 7, 8},
          {15, 31, 127, 255},
          {16, 32, 64},
          {17, 33, 129, 257, 1025},
          {24, 72, 136, 520},
          {48, 144, 272, 1040},
          {96, 288, 160, 1056},
          {192, 320, 576, 1088},
          {128},
          {256, 512},
          {384, 640, 896, 1152},
          {768, 1280, 1536},
          {1024, 2048},
          {2080, 2176, 2880},
          {4096, 4224, 7168},
          {8320, 11008, 16512}};
}

// Each of the extras that is not there yet.
Shapes with(Shapes shapes, std::span<const Shape> extras) {
  for (const Shape& shape : extras) {
    if (!contains(shapes, shape)) shapes.push_back(shape);
  }
  return shapes;
}

Shapes coarse_matmuls() {
  return with(pairwise_cover({coarse_rows(), coarse_columns(), coarse_depths()},
                             {matmul_space().cost, 0x1p17, 0x1p19}),
              Shapes{{kPastGrid, 1, 1},
                     {1, kPastGrid, 1},
                     {1, 2, kPastGrid},
                     {1, 48, 288},
                     {2, 1, 33, 160},
                     {5, 17, 8, 96},
                     {3, 130, 48, 64},
                     {258, 1, 2, 8}});
}

// Every triple, since the kernels for a few tokens branch by N and K together.
Shapes decode_shapes() {
  const AxisClasses columns{{1, 3}, {8, 4}, {16, 48, 32}, {33, 136, 72}, {128, 256}};
  const AxisClasses depths{{48, 160, 96}, {512, 1024}, {1152, 2176, 2880}, {7168, 4224, 5120}, {8320, 14336}};
  const Shapes shapes = pairwise_cover({{{1}}, columns, depths}, {matmul_space().cost, 0x1p20, 0x1p20});
  return with(shapes, pairwise_cover({{{2, 4, 8, 3, 16, 6}}, columns, depths},
                                     {matmul_space().cost, 0x1p19, 0x1p19}));
}

Shapes fine_matmuls() {
  const AxisClasses batches{{2, 3}, {8, 5}, {33, 17}};
  const AxisClasses few{{1}, {7, 16}, {130, 72}};
  const Shapes batched = pairwise_cover({batches, few, few, {{32, 33}, {128, 288}, {1152}}},
                                        {matmul_space().cost, 0x1p18, 0x1p20});
  const Shapes triples{
      // More tiles of 128x128 than a GPU has multiprocessors, in no whole number of waves or of groups.
      {1160, 2176, 128},
      {4360, 520, 32},
      // Few tiles and a long K, which is then split.
      {1, 2112, 2176},
      {8, 1024, 4096},
      {64, 256, 8320},
      {264, 264, 2176},
      // Every axis ragged, and every axis whole.
      {257, 255, 513},
      {512, 512, 512},
      {kPastGrid, 16, 32},
      {16, kPastGrid, 32},
      {17, 16, kPastGrid - 3 + 128}};
  return with(
      with(with(with(coarse_matmuls(), batched), triples), decode_shapes()),
      pairwise_cover({fine_rows(), fine_columns(), fine_depths()}, {matmul_space().cost, 0x1p17, 0x1p21}));
}

Shapes weight_only_cover(const AxisClasses& rows, double usual) {
  const AxisClasses depths{{64, 128},       {33, 127, 80},    {288, 96, 160},
                           {192, 320, 576}, {256, 512, 1024}, {1088, 2176, 4160}};
  return pairwise_cover({rows, coarse_columns(), depths}, {weight_only_space().cost, usual, 8 * usual});
}

// The cover is over the heads of K and V and the size of a group, from which the heads of Q follow.
Shapes attention_cover(const AxisClasses& queries, const AxisClasses& keys, double usual) {
  const auto with_heads = [](Shape shape) {
    shape[0] *= shape[1];
    return shape;
  };
  const AxisClasses groups{{1}, {2, 4}, {3, 7, 5, 6}, {8, 16}, {32, 17, 64}};
  const AxisClasses kv_heads{{1}, {2, 3}, {8, 5}};
  const AxisClasses depths{{16, 32}, {64}, {80, 40, 96, 72, 112}, {128}, {256, 192, 160}, {512, 576, 320}};
  const auto cost = [&](const Shape& shape) { return attention_space().cost(with_heads(shape)); };
  Shapes shapes = pairwise_cover({groups, kv_heads, queries, keys, depths}, {cost, usual, 8 * usual});
  std::ranges::transform(shapes, shapes.begin(), with_heads);
  return shapes;
}

Shapes coarse_attentions() {
  return with(
      attention_cover({{1}, {3, 8, 2, 4}, {31, 15, 63}, {16, 64, 32}, {17, 65, 33, 129}},
                      {{1}, {7, 2, 15}, {63, 127, 31}, {64, 128, 256}, {129, 65, 257, 33}, {520, 1030, 2056}},
                      0x1p17),
      Shapes{{1, 1, 264, 132, 16}, {258, 258, 1, 3, 16}, {4, 2, 1, 70, 192, 128}, {2, 2, 17, 33, 32, 64}});
}

Shapes fine_attentions() {
  const AxisClasses queries{{1},          {2, 4},    {5, 8, 15},    {16, 32},
                            {17, 33, 48}, {64, 128}, {65, 129, 96}, {257, 300}};
  const AxisClasses keys{{1},         {2, 7, 15},      {16, 32, 64},    {17, 33, 65}, {96, 160, 192},
                         {127, 255},  {128, 256, 512}, {129, 257, 513}, {1024, 2048}, {1030, 2056, 1500},
                         {4100, 8200}};
  return with(with(coarse_attentions(), attention_cover(queries, keys, 0x1p19)),
              Shapes{{1, 1, 128, 128, 128},
                     {16, 1, 1, 40, 576, 512},
                     {2, 2, 65, 65, 192, 128},
                     {4, 4, 1, 130, 64, 128},
                     {1, 1, 520, 520, 32},
                     {1, 1, 1030, 1030, 16},
                     {1, 1, 1, kPastGrid, 16}});
}

Shapes coarse_matrices() {
  const AxisClasses rows{{1}, {3, 2, 8, 5}, {31, 16, 64, 127}, {17, 129, 33, 257}};
  const AxisClasses columns{{1, 7, 4},      {31, 127, 255},      {128, 32, 256, 512},
                            {33, 129, 257}, {264, 48, 160, 288}, {1032, 2176, 4104}};
  return with(pairwise_cover({rows, columns}, {matrix_space().cost, 0x1p16, 0x1p17}), Shapes{{1030, 8}});
}

Shapes fine_matrices() {
  const AxisClasses rows{{1},          {2, 3, 4},  {7, 8, 15},      {16, 32, 64},
                         {17, 33, 65}, {128, 127}, {129, 257, 200}, {520, 1030}};
  const AxisClasses columns{{1, 3, 8},        {16, 32, 64},       {31, 127, 255},      {33, 129, 257},
                            {264, 24, 136},   {48, 144, 272},     {96, 160, 288, 192}, {128, 384, 640},
                            {256, 512, 1024}, {1025, 1032, 2080}, {4096, 4224, 7168},  {8200, 16512}};
  return with(with(coarse_matrices(), pairwise_cover({rows, columns}, {matrix_space().cost, 0x1p18, 0x1p19})),
              Shapes{{kPastGrid, 2}, {1, kPastGrid}, {264, 392}, {520, 1056}});
}

Shapes coarse_fused() { return with(coarse_matrices(), Shapes{{7, 769}, {3, 4224}, {2, 1538}, {1, 8200}}); }
Shapes fine_fused() { return with(coarse_fused(), fine_matrices()); }

Shapes grouped_cover(const Space& space) {
  std::vector<AxisClasses> axes{{{1}, {2, 3}, {8, 5}, {33, 64}, {256, 130}},
                                {{1}, {3, 8, 2}, {33, 17}, {128, 64}, {300, 257, 1030}},
                                {{8, 1, 3}, {16, 128, 64}, {33, 136, 264}},
                                {{32, 16, 64}, {128, 256}, {33, 160, 288}, {1152, 2176}}};
  if (&space == &routed_space()) axes.insert(axes.begin(), {{1}, {2, 4}, {8, 6, 3}});
  Shapes shapes = pairwise_cover(axes, {space.cost, 0x1p17, 0x1p21});
  for (Shape& shape : shapes) {
    if (&space == &routed_space()) shape[0] = std::min(shape[0], shape[1]);
  }
  return with({}, shapes);
}

// As for attention, the cover is over the size of a group.
Shapes paged_cover(const AxisClasses& lengths, const AxisClasses& depths, double usual) {
  const auto with_heads = [](Shape shape) {
    shape[1] *= shape[2];
    shape[3] = std::min(shape[3], shape[4]);
    return shape;
  };
  const auto cost = [&](const Shape& shape) { return paged_space().cost(with_heads(shape)); };
  Shapes shapes = pairwise_cover({{{1}, {2, 3, 5}, {33, 8}},
                                  {{1}, {4, 2, 8}, {7, 5, 16}},
                                  {{1}, {2, 3}},
                                  {{1}, {1}, {4, 2, 3}, {17, 33, 64}},
                                  lengths,
                                  depths,
                                  {{1}, {16}, {64, 32, 256}}},
                                 {cost, usual, 8 * usual});
  std::ranges::transform(shapes, shapes.begin(), with_heads);
  return with({}, shapes);
}

Shapes coarse_pages() {
  return paged_cover({{1, 7}, {16, 64, 128}, {17, 65, 257}, {520, 1030}}, {{64, 32}, {128}, {80, 256, 96}},
                     0x1p17);
}
Shapes fine_pages() {
  return with(
      with(coarse_pages(),
           paged_cover({{15, 31, 255}, {32, 256, 512}, {33, 129, 513}, {1500, 2056}, {4100, 8200}},
                       {{16, 64}, {128}, {72, 112, 192}, {256, 512}}, 0x1p18)),
      Shapes{{258, 2, 1, 1, 20, 16, 16}, {1, 1, 1, 1, kPastGrid, 16, 1}, {2, 2, 1, 130, 300, 32, 16}});
}

template <Shapes (*Coarse)(), Shapes (*Fine)()>
std::span<const Shape> made_once(Detail detail) {
  static const Shapes coarse = Coarse();
  if (detail == Detail::coarse) return coarse;
  static const Shapes fine = Fine();
  return fine;
}

Shapes coarse_epilogues() { return {{1, 144, 288}, {4, 16, 4224}, {264, 40, 64}}; }
Shapes fine_epilogues() {
  return with(coarse_epilogues(), Shapes{{1, 1, 128},
                                         {17, 1, 64},
                                         {2, 1040, 128},
                                         {16, 33, 1152},
                                         {40, 264, 128},
                                         {64, 64, 2176},
                                         {130, 130, 32},
                                         {1030, 16, 32}});
}

Shapes coarse_weight_onlies() { return weight_only_cover(coarse_rows(), 0x1p18); }
Shapes fine_weight_onlies() {
  return with(
      with(coarse_weight_onlies(), weight_only_cover(fine_rows(), 0x1p20)),
      Shapes{{1, 16, 16448}, {1, 8200, 64}, {kPastGrid, 1, 16}, {1, kPastGrid, 16}, {1, 3, kPastGrid}});
}

// The generator odd-lengths has the short vectors. A kernel that takes no strides may count on getting a
// vector.
Shapes coarse_pointwise() { return {{8200}}; }
Shapes fine_pointwise() { return with(coarse_pointwise(), Shapes{{4096}, {kPastGrid}}); }

}  // namespace

std::span<const Shape> matmul_shapes(Detail detail) {
  return made_once<coarse_matmuls, fine_matmuls>(detail);
}
std::span<const Shape> epilogue_shapes(Detail detail) {
  return made_once<coarse_epilogues, fine_epilogues>(detail);
}
std::span<const Shape> weight_only_shapes(Detail detail) {
  return made_once<coarse_weight_onlies, fine_weight_onlies>(detail);
}
std::span<const Shape> attention_shapes(Detail detail) {
  return made_once<coarse_attentions, fine_attentions>(detail);
}
std::span<const Shape> widest_attention_shapes() {
  static const Shapes shapes{{1, 1, kPastGrid, 2, 4}, {kPastGrid, 1, 1, 2, 4}};
  return shapes;
}
std::span<const Shape> widest_mask_shapes() {
  static const Shapes shapes{{1, 1, 1, kPastGrid, 16}, {1, 1, 17, kPastGrid, 4}};
  return shapes;
}
std::span<const Shape> grouped_shapes(const Space& space) {
  static const std::map<const Space*, Shapes> shapes = [] {
    std::map<const Space*, Shapes> all;
    for (const Space* each : {&grouped_space(), &masked_space(), &routed_space()})
      all[each] = grouped_cover(*each);
    return all;
  }();
  return shapes.at(&space);
}
std::span<const Shape> paged_shapes(Detail detail) { return made_once<coarse_pages, fine_pages>(detail); }
std::span<const Shape> fused_shapes(Detail detail) { return made_once<coarse_fused, fine_fused>(detail); }
std::span<const Shape> matrix_shapes(Detail detail) {
  return made_once<coarse_matrices, fine_matrices>(detail);
}
std::span<const Shape> pointwise_shapes(Detail detail) {
  return made_once<coarse_pointwise, fine_pointwise>(detail);
}

}  // namespace fpconform
