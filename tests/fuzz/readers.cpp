// For libFuzzer: any bytes, as hex text and as a dump, must end in a verdict or in a UsageError.

#include <sstream>

#include "diagnosis/diagnosis.h"
#include "engine/verify/verify.h"
#include "files/hex.h"
#include "files/safetensors.h"
#include "framework/error.h"

using namespace fpconform;

namespace {

// Random bytes rarely make a header, so they also choose the entries of one that is well formed.
Dump dump_chosen_by(std::string_view bytes) {
  size_t at = 0;
  const auto next = [&] { return static_cast<unsigned char>(bytes[at++ % bytes.size()]); };
  const auto pick = [&](std::initializer_list<const char*> words) {
    return std::string(words.begin()[next() % words.size()]);
  };
  Dump dump;
  for (int count = next() % 8; count > 0; --count) {
    const std::string role = pick({"a", "b", "c", "x", "out", "scale_a", "scale_b", "scale", "tensor_scale",
                                   "alpha", "bias", "scale_out"});
    RawTensor tensor{
        pick({"f32", "bf16", "f16", "e4m3", "e5m2", "e4m3fnuz", "e2m1", "e2m3", "e8m0", "u8", "u16", "f64"}),
        {},
        {}};
    for (int rank = next() % 5; rank > 0; --rank)
      tensor.shape.push_back(rank == 1 && next() % 4 == 0 ? 33 : 1 + (next() % 3));
    RawData data;
    for (int64_t i = TensorSpec{.shape = tensor.shape}.size() * element_bytes(tensor.dtype); i > 0; --i)
      data.bytes.push_back(std::byte{next()});
    tensor.load = [data] { return data; };
    dump.tensors[role] = tensor;
  }
  for (int count = next() % 5; count > 0; --count) {
    const std::vector<std::string> entry = split(pick({"op=matmul",
                                                       "op=quantize",
                                                       "op=dequantize",
                                                       "op=convert",
                                                       "op=fma",
                                                       "op=exp",
                                                       "op=div",
                                                       "b_layout=kn",
                                                       "b_layout=nk",
                                                       "block=1x32",
                                                       "block=2x1",
                                                       "block_a=1x1",
                                                       "block_b=2x16",
                                                       "scale_rule=amax",
                                                       "scale_rule=even",
                                                       "scale_rule=given",
                                                       "outputs=tensor_scale",
                                                       "a_format=e2m1x2",
                                                       "x_format=e3m2",
                                                       "out_format=bf16",
                                                       "out_format=e2m1",
                                                       "scale_format=ue4m3",
                                                       "rounding=up",
                                                       "overflow=saturate",
                                                       "fpconform_format=1",
                                                       "out_shape=1x3"}),
                                                 '=');
    dump.metadata[entry[0]] = entry[1];
  }
  return dump;
}

template <class Action>
void may_refuse(Action action) {
  try {
    action();
  } catch (const UsageError&) {
    return;
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the name is libFuzzer's.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  if (size == 0) return 0;
  const std::string bytes(data, size);
  std::istringstream text(bytes);
  may_refuse([&] { read_hex(text, 5, 1 << (size % 3)); });
  const auto judge_file = [](const std::string& file) {
    may_refuse([&] {
      verify_dump(read_safetensors(std::make_shared<std::istringstream>(file)), {}, {}, full_diagnostics());
    });
  };
  judge_file(bytes);
  // With the right length in front, so that the mutations reach the header's JSON.
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{std::min(bytes.find('\0'), size)});
  judge_file(std::string(length.begin(), length.end()) + bytes);
  may_refuse([&] { verify_dump(dump_chosen_by(bytes), {}, {}, full_diagnostics()); });
  return 0;
}
