#include "diagnosis/pictures.h"

#include <fmt/format.h>

#include <bit>
#include <numeric>

#include "operations/operation.h"

namespace fpconform {
namespace {

// A map has at most this many cells along each side, so that it fits a terminal.
constexpr int64_t kMostCells = 64;
// The tiles of matrix instructions and the lanes of a wave divide these.
constexpr int64_t kTileRows = 32;
constexpr int64_t kTileColumns = 64;
constexpr int64_t kCodes = 256;  // Only formats of one byte get a map of their codes.

struct Tally {
  int64_t outputs = 0;
  int64_t wrong = 0;

  void add(const Tally& other) {
    outputs += other.outputs;
    wrong += other.wrong;
  }
  char letter() const {
    if (outputs == 0) return ' ';
    return wrong == 0 ? '.' : static_cast<char>('1' + (8 * wrong / outputs));
  }
};

using Tallies = std::vector<Tally>;

Tally tally_of(const WrongOutputs& marks, int64_t first, int64_t count) {
  return {count, marks.is_wrong.count(first, first + count)};
}

// Adds the outputs from `first` on to the cells, which they go round as often as it takes.
void tally_around(const WrongOutputs& marks, int64_t first, int64_t count, std::span<Tally> cells) {
  const int64_t width = std::ssize(cells);
  int64_t all_wrong = 0;
  for (int64_t done = 0; done < count; done += width) {
    const int64_t end = first + std::min(done + width, count);
    if (marks.is_wrong.count(first + done, end) == width) {
      ++all_wrong;
    } else {
      marks.is_wrong.for_each(first + done, end, [&](int64_t cell) { ++cells[cell].wrong; });
    }
  }
  const auto [rounds, rest] = std::div(count, width);
  for (int64_t cell = 0; cell < width; ++cell) cells[cell].add({rounds + (cell < rest ? 1 : 0), all_wrong});
}

std::vector<std::string> rows_of(const Tallies& cells, int64_t columns) {
  std::vector<std::string> rows(cells.size() / static_cast<size_t>(columns));
  for (size_t i = 0; i < cells.size(); ++i) rows[i / static_cast<size_t>(columns)] += cells[i].letter();
  return rows;
}

// Returns the side of a cell. It is a power of two, so that cells line up with tiles.
int64_t step_for(int64_t extent) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(extent, kMostCells))));
}

// Draws the whole tensor and, where that blurs single outputs, all of its tiles laid on one another.
void add_maps(const WrongOutputs& marks, std::vector<Grid>& grids) {
  const TensorSpec& spec = marks.spec;
  const int64_t size = spec.size();
  const bool is_vector = size == spec.columns();
  const int64_t columns = is_vector ? std::min(size, kMostCells) : spec.columns();
  const int64_t rows = ceil_div(size, columns);
  const int64_t matrix_rows = is_vector ? rows : spec.rows();
  const int64_t row_step = step_for(rows);
  const int64_t column_step = step_for(columns);
  const int64_t width = ceil_div(columns, column_step);
  const int64_t tile_width = std::min(columns, kTileColumns);
  Tallies whole(static_cast<size_t>(ceil_div(rows, row_step) * width));
  Tallies tile(static_cast<size_t>(std::min(matrix_rows, kTileRows) * tile_width));
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t in_whole = row / row_step * width;
    const int64_t in_tile = row % matrix_rows % kTileRows * tile_width;
    const int64_t count = std::min(columns, size - (row * columns));
    for (int64_t column = 0; column < count; column += column_step)
      whole[in_whole + (column / column_step)].add(
          tally_of(marks, (row * columns) + column, std::min(column_step, count - column)));
    if (!is_vector) tally_around(marks, row * columns, count, std::span(tile).subspan(in_tile, tile_width));
  }
  std::string title = fmt::format("Wrong outputs in {} [{}]", spec.name, shape_text(spec.shape));
  if (is_vector && rows > 1) title += fmt::format(", {} to a row", columns);
  if (spec.matrices() > 1) title += ", batch items below each other";
  grids.push_back({GridKind::outputs, title, is_vector ? row_step * columns : row_step, column_step,
                   rows_of(whole, width)});
  if (is_vector || row_step * column_step == 1) return;
  grids.push_back({GridKind::tile,
                   fmt::format("The same by row mod {} and column mod {}", kTileRows, kTileColumns), 1, 1,
                   rows_of(tile, tile_width)});
}

// A map on which most codes fail now and then points at none of them.
void add_code_map(std::string title, const Tallies& by_code, std::vector<Grid>& grids) {
  const auto count = [&](char letter) { return std::ranges::count(by_code, letter, &Tally::letter); };
  const int64_t used = kCodes - count(' ');
  const bool spares_many = used > 1 && 3 * count('.') >= used;
  if (spares_many || (count('9') > 0 && count('9') < used))
    grids.push_back({GridKind::codes, std::move(title), 16, 1, rows_of(by_code, 16)});
}

// Each line of outputs counts once for each code in the row of `input` that it is computed from.
Tallies by_summed_code(const Problem& problem, const TensorRole& role, const WrongOutputs& marks) {
  const Tensor& input = problem.input(role.name);
  const bool gives_rows = role.has_axis(AxisKind::m);
  const TensorSpec& data = problem.input(role.scaled.empty() ? role.name : role.scaled).spec();
  const TensorSpec& out = marks.spec;
  Tallies lines(static_cast<size_t>(out.matrices() * data.rows()));
  const int64_t size = out.rows() * out.columns();
  for (int64_t row = 0; gives_rows && row < out.matrices() * out.rows(); ++row)
    lines[row] = tally_of(marks, row * out.columns(), out.columns());
  for (int64_t item = 0; !gives_rows && item < out.matrices(); ++item)
    tally_around(marks, item * size, size, std::span(lines).subspan(item * out.columns(), out.columns()));
  const Block block = role.block.empty() ? Block{} : problem.block(role.block);
  const int64_t length = ceil_div(data.columns(), block.columns);
  Tallies by_code(kCodes);
  for (int64_t line = 0; line < std::ssize(lines); ++line) {
    const int64_t first = block.scale_index(data, line, 0) % input.size();
    std::array<bool, kCodes> seen{};
    for (const std::byte code : input.bytes().subspan(first, length))
      seen[std::to_integer<size_t>(code)] = true;
    for (int64_t code = 0; code < kCodes; ++code) by_code[code].add(seen[code] ? lines[line] : Tally{});
  }
  return by_code;
}

// Returns no tallies if it is not known which outputs depend on which of its elements.
Tallies by_input_code(const Problem& problem, const Tensor& input, const WrongOutputs& marks) {
  const TensorSpec& out = marks.spec;
  const Signature& signature = find_operation(problem.op).signature;
  const TensorRole& role = signature.tensor(input.spec().name);
  if (signature.has_indices()) return {};
  if (signature.sums_along_k())
    return role.has_axis(AxisKind::k) ? by_summed_code(problem, role, marks) : Tallies{};
  const bool is_scale = !role.block.empty() && out.name == "out";
  const bool has_same_axes =
      std::ranges::equal(role.axes, signature.tensor(out.name).axes, {}, &Axis::name, &Axis::name);
  if (!is_scale && (input.spec().shape != out.shape || !has_same_axes)) return {};
  const Block block = is_scale ? problem.block(role.block) : Block{};
  const int64_t columns = out.columns();
  Tallies by_code(kCodes);
  for (int64_t row = 0; row < out.size() / columns; ++row) {
    int64_t at = is_scale ? block.scale_index(out, row, 0) : row * columns;
    for (int64_t column = 0; column < columns; column += block.columns)
      by_code[input.code(at++)].add(
          tally_of(marks, (row * columns) + column, std::min(block.columns, columns - column)));
  }
  return by_code;
}

Tallies by_expected_code(const Tensor& got, const WrongOutputs& marks) {
  Tallies by_code;
  for (const int64_t wrong : marks.by_expected_code) by_code.push_back({wrong, wrong});
  for (int64_t first = 0; first < got.size(); first += Marks::kWordBits) {
    uint64_t wrong = marks.is_wrong.word_at(first, got.size());
    for (int64_t i = first; ~wrong != 0 && i < std::min(first + Marks::kWordBits, got.size());
         ++i, wrong >>= 1)
      by_code[got.code(i)].outputs += static_cast<int64_t>(~wrong & 1);
  }
  return by_code;
}

}  // namespace

std::optional<Pictures> draw_pictures(const Problem& problem, const Outputs& outputs,
                                      const Verdict& verdict) {
  if (!verdict.first_wrong_tensor) return std::nullopt;
  const WrongOutputs& marks = *verdict.first_wrong_tensor;
  const TensorSpec& spec = marks.spec;
  Pictures pictures{.right = spec.size() - std::reduce(marks.errors.begin(), marks.errors.end()),
                    .errors = marks.errors};
  if (spec.size() > 1) add_maps(marks, pictures.grids);
  for (const Tensor& input : problem.inputs) {
    if (input.format().bytes() != 1) continue;
    const Tallies by_code = by_input_code(problem, input, marks);
    if (by_code.empty()) continue;
    add_code_map(fmt::format("Wrong outputs by code of {} ({})", input.spec().name, input.format().name),
                 by_code, pictures.grids);
  }
  if (spec.format->bytes() == 1) {
    add_code_map(fmt::format("Wrong outputs by the {} code that was due", spec.format->name),
                 by_expected_code(output(outputs, spec.name).tensor, marks), pictures.grids);
  }
  return pictures;
}

}  // namespace fpconform
