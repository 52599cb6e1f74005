#include "references/matmul/fast/tiling.h"

#include <map>
#include <unordered_map>

#include "framework/hash.h"
#include "framework/parallel.h"
#include "references/matmul/expectations.h"
#include "references/matmul/fast/screen.h"

namespace fpconform {
namespace {

using RowClasses = std::vector<RowClass>;

// The rows of one operand that may be decoded at once.
int64_t most_decoded_rows(const MatmulItem& item) {
  return std::clamp<int64_t>((1 << 21) / item.depth(), 1, 512);
}

bool same_bytes(std::span<const std::byte> left, std::span<const std::byte> right) {
  return left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0;
}

RowClasses classes_of(const StoredOperand& operand, bool may_join) {
  RowClasses classes;
  std::unordered_map<uint64_t, size_t> by_hash;
  for (int64_t row = 0; row < operand.rows(); ++row) {
    const std::array bytes = operand.bytes_of(row);
    uint64_t hash = 0;
    for (const std::span part : bytes) hash = hash_of(part, hash);
    const size_t known = by_hash.try_emplace(hash, classes.size()).first->second;
    if (may_join && known < classes.size() &&
        std::ranges::equal(bytes, operand.bytes_of(classes[known].front()), same_bytes)) {
      classes[known].push_back(row);
    } else {
      classes.push_back({row});
    }
  }
  return classes;
}

bool is_uniform(const MatmulItem& item, const Output& out, const RowClasses& a, const RowClasses& b) {
  if (std::ssize(a) == item.stored_a().rows() && std::ssize(b) == item.stored_b().rows()) return true;
  const int64_t width = out.tensor.format().bytes();
  const auto bytes_of = [&](int64_t row) {
    return out.tensor.bytes().subspan(static_cast<size_t>(item.output_index(row, 0) * width),
                                      static_cast<size_t>(item.stored_b().rows() * width));
  };
  const auto repeats_its_columns = [&](int64_t row) {
    const auto code_in = [&](int64_t column) { return out.tensor.code(item.output_index(row, column)); };
    return std::ranges::all_of(b, [&](const RowClass& columns) {
      return std::ranges::count(columns, code_in(columns.front()), code_in) == std::ssize(columns);
    });
  };
  return out.unwritten.empty() && std::ranges::all_of(a, [&](const RowClass& rows) {
           return repeats_its_columns(rows.front()) &&
                  std::all_of(rows.begin() + 1, rows.end(),
                              [&](int64_t row) { return same_bytes(bytes_of(row), bytes_of(rows.front())); });
         });
}

// Decodes only the rows that these places have.
void settle_together(Tile& tile, const std::vector<Place>& places) {
  std::map<int32_t, int64_t> at_a;
  std::map<int32_t, int64_t> at_b;
  Rows of_a;
  Rows of_b;
  for (const Place place : places) {
    if (at_a.try_emplace(place.i, of_a.size()).second) of_a.push_back(tile.a(place).front());
    if (at_b.try_emplace(place.j, of_b.size()).second) of_b.push_back(tile.b(place).front());
  }
  const MatmulTerms terms(tile.item(), std::move(of_a), std::move(of_b));
  MatmulExpectations expected(terms);
  for (const Place place : places) tile.settle(place, expected(at_a[place.i], at_b[place.j]));
}

// Scattered places are taken in small groups, or their rows would be multiplied with many that they do not
// meet.
void settle_exactly(Tile& tile, const std::vector<Place>& places) {
  const bool scattered = 8 * places.size() < tile.a().size() * tile.b().size();
  const int64_t side = std::min<int64_t>(most_decoded_rows(tile.item()), scattered ? 64 : INT32_MAX);
  std::map<std::pair<int64_t, int64_t>, std::vector<Place>> groups;
  for (const Place place : places) groups[{place.i / side, place.j / side}].push_back(place);
  for (const auto& [corner, group] : groups) settle_together(tile, group);
}

std::vector<Place> all_places(const Tile& tile) {
  std::vector<Place> places;
  for (Place place{}; place.i < std::ssize(tile.a()); ++place.i) {
    for (place.j = 0; place.j < std::ssize(tile.b()); ++place.j) places.push_back(place);
  }
  return places;
}

void report(Tile& tile, OutputCheck& check) {
  check.add_right(tile.right().strength());
  for (const auto& [place, expected] : tile.open()) {
    for (const int64_t row : tile.a(place)) {
      for (const int64_t column : tile.b(place)) {
        Mismatch* const example = check.add(tile.item().output_index(row, column), expected);
        if (example == nullptr) continue;
        // The screen may have known only that the output is far off.
        const MatmulTerms terms(tile.item(), {row}, {column});
        const Expectation exact = MatmulExpectations(terms)(0, 0);
        *example = {example->got, exact.set,   example->symptoms,
                    exact.exact,  exact.bound, terms.describe(0, 0)};
      }
    }
  }
}

}  // namespace

void judge_in_tiles(const MatmulItem& item, const Output& out, OutputCheck& check) {
  RowClasses a;
  RowClasses b;
  in_parallel(2, [&](int64_t which) {
    (which == 0 ? a : b) = classes_of(which == 0 ? item.stored_a() : item.stored_b(), !item.has_addends());
  });
  const bool uniform = is_uniform(item, out, a, b);
  std::optional<std::pair<BulkOperand, BulkOperand>> bulk;
  if (item.declaration().sums != SumCheck::bit_exact && can_screen(item))
    bulk.emplace(BulkOperand(item.stored_a(), a, item.bound()),
                 BulkOperand(item.stored_b(), b, item.bound()));

  // The tiles depend on the item alone, so that every machine gives the same examples.
  const size_t side = std::clamp<size_t>(std::bit_ceil(std::max(a.size(), b.size())) / 4, 128, 1024);
  std::vector<Tile> wave;
  const auto finish_wave = [&] {
    in_parallel(std::ssize(wave), [&](int64_t which) {
      Tile& tile = wave[static_cast<size_t>(which)];
      settle_exactly(tile, bulk ? screen(tile, bulk->first, bulk->second) : all_places(tile));
    });
    for (Tile& tile : wave) report(tile, check);
    wave.clear();
  };
  const auto part = [&](const RowClasses& classes, size_t first) {
    return std::span(classes).subspan(first, std::min(side, classes.size() - first));
  };
  for (size_t i = 0; i < a.size(); i += side) {
    for (size_t j = 0; j < b.size(); j += side) {
      wave.emplace_back(item, out, uniform, part(a, i), part(b, j));
      if (std::ssize(wave) == 2 * thread_count()) finish_wave();
    }
  }
  finish_wave();
}

void for_each_piece(const MatmulItem& item, const std::function<void(const MatmulTerms&)>& visit) {
  const int64_t m = item.stored_a().rows();
  const int64_t n = item.stored_b().rows();
  const int64_t side =
      std::min(most_decoded_rows(item), std::max<int64_t>(round_up(std::max(m, n) / 2, 16), 16));
  const int64_t across = ceil_div(n, side);
  in_parallel(ceil_div(m, side) * across, [&](int64_t piece) {
    const int64_t i = piece / across * side;
    const int64_t j = piece % across * side;
    visit({item, rows_between(i, std::min(m, i + side)), rows_between(j, std::min(n, j + side))});
  });
}

}  // namespace fpconform
