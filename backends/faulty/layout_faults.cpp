// Kernels that ask for their scales in tiles or shuffled, and find each one by arithmetic of their own.

#include "backends/faulty/around_cpu.h"

namespace fpconform::faulty {
namespace {

// From a row and a column of scales, and the number of each, to a place.
using PlaceOf = int64_t(int64_t row, int64_t column, int64_t rows, int64_t columns);

int64_t place_in_tiles(int64_t row, int64_t column, int64_t /*rows*/, int64_t columns) {
  return (((row / 128 * ceil_div(columns, 4)) + (column / 4)) * 512) + (row % 32 * 16) +
         (row % 128 / 32 * 4) + (column % 4);
}

int64_t place_in_shuffle(int64_t row, int64_t column, int64_t /*rows*/, int64_t columns) {
  return (row / 32 * 32 * round_up(columns, 8)) + (column / 8 * 256) + (column % 4 * 64) + (row % 16 * 4) +
         (column % 8 / 4 * 2) + (row % 32 / 16);
}

int64_t place_in_rows(int64_t row, int64_t column, int64_t /*rows*/, int64_t columns) {
  return (row * columns) + column;
}

// The last block of rows is taken to be as short as the rows that it has.
int64_t place_in_unpadded_shuffle(int64_t row, int64_t column, int64_t rows, int64_t columns) {
  const int64_t height = std::min<int64_t>(rows - (row / 32 * 32), 32);
  return place_in_shuffle(row, column, rows, columns) - (column / 8 * 8 * (32 - height));
}

Steps reading_scales(PlaceOf* place_of, bool reads_whole_tiles = false) {
  return changing_inputs([=](Problem& problem) {
    const Tensor stored = problem.input("scale_a");
    const Shape shape = problem.block("block_a").grid(problem.input("a").spec().shape);
    Tensor& scales = problem.input("scale_a") = Tensor({"scale_a", &stored.format(), shape});
    const int64_t rows = scales.spec().rows();
    const int64_t columns = shape.back();
    refill(scales, [&](const Tensor&, int64_t i) {
      const auto at = [&](int64_t row, int64_t column) {
        return stored.value((i / columns / rows * (stored.size() / scales.spec().matrices())) +
                            place_of(row, column, rows, columns));
      };
      const bool meets_nan =
          reads_whole_tiles && std::isnan(at(round_up(rows, 128) - 1, i % columns)) && rows % 128 != 0;
      return meets_nan && i / columns % rows / 128 == rows / 128 ? kNan : at(i / columns % rows, i % columns);
    });
  });
}

Steps writing_tiles(bool clears_padding) {
  return computing([=](Problem& problem) {
    TensorSpec& spec = *std::ranges::find(problem.outputs, "scale", &TensorSpec::name);
    Output tiles{Tensor(spec), std::vector<bool>(spec.size(), !clears_padding)};
    spec.shape = problem.block("block").grid(problem.input("x").spec().shape);
    Outputs outputs = outputs_on_cpu(problem);
    Output& scales = output(outputs, "scale");
    for (int64_t i = 0; i < scales.tensor.size(); ++i) {
      const int64_t place =
          place_in_tiles(i / spec.columns(), i % spec.columns(), spec.rows(), spec.columns());
      tiles.tensor.set_code(place, scales.tensor.code(i));
      tiles.unwritten[place] = false;
    }
    scales = std::move(tiles);
    return outputs;
  });
}

}  // namespace

void add_scale_layout_faults(Catalogue& catalogue) {
  const Properties writes_tiles{{"layout.scale", "tiled-128x4"}};
  const Properties reads_dirty_tiles{{"layout.scale_a", "tiled-128x4-dirty"}};
  const Properties reads_shuffle{{"layout.scale_a", "shuffled-32x8"}};
  const std::string quantizer = "quantize/bf16-e2m1/nvfp4-given";
  const std::string matmul = "matmul/e2m1-e2m1-bf16/mx32";
  catalogue.section({quantizer}, "layout");
  catalogue
      .add("tile-padding-skipped", "unwritten",
           "a quantizer does not clear the padding of its tiles of scales", writing_tiles(false),
           "vllm-project/vllm/pull/45739")
      .facts = writes_tiles;
  catalogue.section({matmul}, "layout");
  catalogue
      .add("tile-padding-read", "reads-stale-memory",
           "a matmul that takes any padding lets a NaN there spoil its tile",
           reading_scales(place_in_tiles, true), "vllm-project/vllm/pull/45739")
      .facts = reads_dirty_tiles;
  catalogue
      .add("shuffle-without-padded-rows", "reads-stale-memory,wrong-factors,k-terms-weighted",
           "the shuffle of scales pads K, but not the rows", reading_scales(place_in_unpadded_shuffle),
           "ROCm/rocm-libraries/pull/12232")
      .facts = reads_shuffle;
  catalogue.section({matmul + "/*/128x*", matmul + "/*/256x*"}, "layout");
  catalogue
      .add("tiles-read-as-rows", "wrong-layout", "scales that come in tiles are read as rows",
           reading_scales(place_in_rows))
      .facts = {{"layout.scale_a", "tiled-128x4"}};

  catalogue.section({quantizer + "/ragged", quantizer + "/random"}, "");
  catalogue
      .add("right-writes-tiles", "", "writes its scales in tiles, and clears their padding",
           writing_tiles(true))
      .facts = writes_tiles;
  catalogue.section({matmul + "/ragged", matmul + "/k-tail", matmul + "/batched", matmul + "/mixed"}, "");
  catalogue
      .add("right-reads-tiles", "", "reads its scales from tiles, whatever their padding holds",
           reading_scales(place_in_tiles))
      .facts = reads_dirty_tiles;
  catalogue
      .add("right-reads-shuffle", "", "reads its scales in AITER's order", reading_scales(place_in_shuffle))
      .facts = reads_shuffle;
}

}  // namespace fpconform::faulty
