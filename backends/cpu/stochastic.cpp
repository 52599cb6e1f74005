// Conversion with stochastic rounding, from given bits or from a seed for each row.

#include <cstring>

#include "backends/cpu/codec.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/parallel.h"

namespace fpconform::cpu {
namespace {

// The finalizer of MurmurHash3.
uint32_t scrambled(uint32_t word) {
  word = (word ^ (word >> 16)) * 0x85EBCA6B;
  word = (word ^ (word >> 13)) * 0xC2B2AE35;
  return word ^ (word >> 16);
}

}  // namespace

void convert_stochastically(const backend::Call& call) {
  const backend::TensorView x = call.tensor("x");
  const backend::TensorView out = call.tensor("out");
  const std::optional<backend::TensorView> given = call.find("random");
  const std::optional<backend::TensorView> seeds = call.find("seed");
  const int unused_bits = given ? 32 - std::stoi(call.attribute("random_bits")) : 0;
  const Encoder encoder{codec_of(out.format()), Round::stochastic, call.attribute("overflow") == "saturate"};
  const int64_t per_row = blocks_of(out.columns(), kChunkSize);
  parallel_for(out.rows() * per_row, kChunkSize, [&](int64_t first, int64_t end) {
    Chunk values{};
    std::array<uint32_t, kChunkSize> noise{};
    for (int64_t index = first; index < end; ++index) {
      const int64_t row = index / per_row;
      const int64_t column = index % per_row * kChunkSize;
      const int64_t count = std::min(kChunkSize, out.columns() - column);
      if (given) {
        std::memcpy(noise.data(), given->at(row, column), static_cast<size_t>(count) * sizeof(uint32_t));
        for (uint32_t& word : noise) word <<= unused_bits;
      } else {
        auto seed = static_cast<uint32_t>(row);
        if (seeds) std::memcpy(&seed, seeds->at(row), sizeof seed);
        const uint32_t key = scrambled(seed + 1);
        auto counter = static_cast<uint32_t>(column);
        for (uint32_t& word : noise) word = scrambled(scrambled(counter++ ^ seed) + key);
      }
      decode(codec_of(x.format()), x.at(row, column), values.data(), count);
      encode_with_noise(encoder, values.data(), noise.data(), out.at(row, column), count);
    }
  });
}

}  // namespace fpconform::cpu
