#include "cases/shapes/space.h"

#include <numeric>

namespace fpconform {
namespace {

double product_of(std::span<const int64_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), 1.0, [](double product, int64_t extent) {
    return product * static_cast<double>(extent);
  });
}

// About evenly by its logarithm, below 2^bits.
int64_t draw_any(Random& random, int bits) {
  const int64_t power = int64_t{1} << random.below(bits);
  return power + random.below(power);
}

// Most extents of real models are a few tiles, and most faults lie at those or just beside them.
int64_t draw_extent(Random& random, int bits) {
  const int64_t kind = random.below(8);
  if (kind == 0) return 1 + random.below(8);
  if (kind <= 2) return draw_any(random, bits);
  const int64_t tile = int64_t{8} << random.below(6);
  const int64_t whole = tile * draw_any(random, std::max(bits - 8, 1));
  if (kind <= 5) return whole;
  return whole + std::array<int64_t, 6>{-1, 1, 1, 2, 4, 8}[random.below(6)];
}

double matmul_cost(const Shape& shape) {
  constexpr double kCostOfItem = 512;
  const std::span extents = std::span(shape).last<3>();
  const auto m = static_cast<double>(extents[0]);
  const auto n = static_cast<double>(extents[1]);
  const auto k = static_cast<double>(extents[2]);
  return product_of(std::span(shape).first(shape.size() - 3)) *
         (((m + n) * k) + (2 * m * n) + (m * n * k / 512) + kCostOfItem);
}

// The reference decodes each weight in several ways, and takes each output by itself.
double weight_only_cost(const Shape& shape) {
  const auto m = static_cast<double>(shape[0]);
  const auto n = static_cast<double>(shape[1]);
  const auto k = static_cast<double>(shape[2]);
  return (4 * (m + (4 * n)) * k) + (32 * m * n) + (m * n * k / 32);
}

Shape draw_one_matmul(Random& random) {
  Shape shape(3);
  for (int64_t& extent : shape) extent = draw_extent(random, 15);
  // Decoding has the most kernels of its own.
  if (random.below(4) == 0) shape[0] = random.coin() ? 1 : draw_any(random, 5);
  return shape;
}

Shape draw_matmul(Random& random) {
  Shape shape = draw_one_matmul(random);
  if (random.below(6) == 0) shape.insert(shape.begin(), draw_any(random, 9));
  return shape;
}

// Its reference takes each product by itself.
double attention_cost(const Shape& shape) {
  const auto depths = static_cast<double>(shape[4] + shape.back());
  return static_cast<double>(shape[0]) * static_cast<double>(shape[2] + 4) *
         static_cast<double>(shape[3] + 16) * (depths + 32) / 4;
}

Shape draw_attention(Random& random) {
  constexpr std::array<int64_t, 16> kDepths{16,  32,  40,  64,  64,  72,  80,  96,
                                            112, 128, 128, 160, 192, 256, 512, 576};
  const int64_t kv_heads = draw_any(random, 4);
  const int64_t group = random.coin() ? 1 : draw_any(random, 7);
  const int64_t queries = random.below(4) == 0 ? 1 : draw_extent(random, 11);
  const int64_t keys = random.below(4) == 0 ? queries : draw_extent(random, 15);
  Shape shape{kv_heads * group, kv_heads, queries, keys, kDepths[random.below(kDepths.size())]};
  const int64_t value_depth = kDepths[random.below(kDepths.size())];
  if (random.below(6) == 0) shape.push_back(value_depth);
  return shape;
}

// G moves with whole groups. H changes their size, or their number if each has one head.
void set_attention_extent(Shape& shape, size_t axis, int64_t extent) {
  const int64_t group = shape[0] / shape[1];
  if (axis == 1 || (axis == 0 && group == 1)) {
    shape[0] = extent * group;
    shape[1] = extent;
  } else {
    shape[axis] = axis == 0 ? round_up(extent, shape[1]) : extent;
  }
}

// Each group is a matmul of its own. `rows` are those of all groups together.
double cost_of_groups(const Shape& shape, double rows, double of_output) {
  constexpr double kCostOfGroup = 2048;
  const auto groups = static_cast<double>(shape.end()[-4]);
  const auto n = static_cast<double>(shape.end()[-2]);
  const auto k = static_cast<double>(shape.back());
  return (groups * ((2 * n * k) + (8 * k) + kCostOfGroup)) +
         (rows * ((2 * k) + (of_output * n) + (n * k / 256)));
}
double grouped_cost(const Shape& shape) {
  return cost_of_groups(shape, static_cast<double>(shape.end()[-3]), 4);
}
double masked_cost(const Shape& shape) {
  return cost_of_groups(shape, product_of(std::span(shape).last<4>().first<2>()), 4);
}
double routed_cost(const Shape& shape) {
  return cost_of_groups(shape, static_cast<double>(shape[0]) * static_cast<double>(shape[2]), 16);
}

Shape draw_grouped(Random& random) {
  Shape shape = draw_one_matmul(random);
  shape.insert(shape.begin(), draw_any(random, 9));
  return shape;
}

Shape draw_routed(Random& random) {
  Shape shape = draw_grouped(random);
  shape.insert(shape.begin(), 1 + random.below(std::min<int64_t>(shape[0], 10)));
  return shape;
}

// The sequences have about half of the longest one's keys, and each has whole pages.
double paged_cost(const Shape& shape) {
  const double cache = product_of(std::array{shape[2], shape[4] + (2 * shape[6]), shape[5]});
  return static_cast<double>(shape[0] + 1) / 2 *
         (attention_cost({shape.begin() + 1, shape.end() - 1}) + (4 * cache));
}

Shape draw_paged(Random& random) {
  Shape shape = draw_attention(random);
  shape.resize(5);
  shape[2] = random.coin() ? 1 : std::min(shape[2], shape[3]);
  shape.insert(shape.begin(), draw_any(random, 8));
  shape.push_back(int64_t{1} << random.below(9));
  return shape;
}

void set_paged_extent(Shape& shape, size_t axis, int64_t extent) {
  Shape of_sequence(shape.begin() + 1, shape.end());
  if (axis == 0) {
    shape[0] = extent;
    return;
  }
  set_attention_extent(of_sequence, axis - 1, extent);
  std::ranges::copy(of_sequence, shape.begin() + 1);
}

// Each element is rounded, which takes several times as long as to stage it.
double rounding_cost(const Shape& shape) { return 8 * product_of(shape); }

Shape draw_matrix(Random& random) {
  const int64_t rows = draw_extent(random, 17);
  return {rows, draw_extent(random, 17)};
}

Shape draw_pointwise(Random& random) { return {draw_extent(random, 21)}; }

}  // namespace

std::span<const std::string_view> Space::axes_of(const Shape& shape) const {
  const auto form = std::ranges::find(forms, shape.size(), &std::vector<std::string_view>::size);
  return form == forms.end() ? std::span<const std::string_view>() : *form;
}

std::string Space::forms_text() const {
  std::vector<std::string> texts;
  texts.reserve(forms.size());
  for (const auto& form : forms) texts.push_back(join({form.begin(), form.end()}, "x"));
  return join(texts, " or ");
}

const Space& matmul_space() {
  static const Space space{{{"M", "N", "K"}, {"B", "M", "N", "K"}},
                           matmul_cost,
                           0x1p34,
                           "about 2^34 elements or 2^43 products",
                           draw_matmul};
  return space;
}

const Space& weight_only_space() {
  static const Space space{
      {{"M", "N", "K"}}, weight_only_cost, 0x1p33, "about 2^28 weights or 2^38 products", draw_one_matmul};
  return space;
}

const Space& attention_space() {
  static const Space space{{{"H", "G", "L", "S", "D"}, {"H", "G", "L", "S", "D", "E"}},
                           attention_cost,
                           0x1p34,
                           "about 2^35 for H x L x S x D",
                           draw_attention,
                           set_attention_extent};
  return space;
}

const Space& grouped_space() {
  static const Space space{{{"G", "M", "N", "K"}, {"A", "G", "M", "N", "K"}},
                           grouped_cost,
                           0x1p32,
                           "about 2^31 weights or 2^40 products",
                           draw_grouped};
  return space;
}

const Space& masked_space() {
  static const Space space{grouped_space().forms, masked_cost, 0x1p32, grouped_space().limit, draw_grouped};
  return space;
}

const Space& routed_space() {
  static const Space space{
      {{"R", "G", "M", "N", "K"}}, routed_cost, 0x1p32, grouped_space().limit, draw_routed};
  return space;
}

const Space& paged_space() {
  static const Space space{{{"B", "H", "G", "L", "S", "D", "P"}}, paged_cost, 0x1p33,
                           "about 2^33 for B x H x L x S x D",    draw_paged, set_paged_extent};
  return space;
}

const Space& matrix_space() {
  static const Space space{{{"M", "K"}}, rounding_cost, 0x1p31, "2^28 elements", draw_matrix};
  return space;
}

const Space& pointwise_space() {
  static const Space space{{{"K"}, {"M", "K"}}, rounding_cost, 0x1p31, "2^28 elements", draw_pointwise};
  return space;
}

Case shaped_case(const std::string& family, const Aim& aim, const Space& space, const Shape& shape,
                 decltype(Case::build) build, Resize resize, int parts) {
  return {.id = family + "/" + std::string(aim.name) + "/" + shape_text(shape),
          .aim = aim,
          .build = std::move(build),
          .parts = parts,
          .launches = aim.launches,
          .space = &space,
          .shape = shape,
          .resize = std::move(resize)};
}

void add_at_shapes(const Resize& resize, std::span<const Shape> shapes, CaseList& cases, Tier least_tier) {
  constexpr double kMostFittedCost = 0x1p26;
  for (const Shape& shape : shapes) {
    std::optional<Case> test = resize(shape);
    if (!test || (test->shape != shape && test->space->cost(test->shape) > kMostFittedCost)) continue;
    test->aim.tier = std::max(test->aim.tier, least_tier);
    if (test->aim.tier > cases.tier) return;
    cases.push_back(*std::move(test));
  }
}

}  // namespace fpconform
