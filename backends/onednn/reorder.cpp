#include <vector>

#include "backends/onednn/session.h"

namespace fpconform::onednn {
namespace {

// oneDNN packs FP4 two to a byte, the first in the low half. The whole allocation is packed and unpacked, so
// an output that is left unwritten, or a write beside it, still shows.
class Buffer {
 public:
  explicit Buffer(const backend::TensorView& tensor)
      : tensor_(tensor.raw()), last_(tensor.at(tensor.rows() - 1, tensor.columns() - 1)) {
    if (tensor.format() != "e2m1") return;
    packed_.resize(tensor_.allocation_bytes / 2);
    for (size_t i = 0; i < packed_.size(); ++i) packed_[i] = codes()[2 * i] | (codes()[(2 * i) + 1] << 4);
  }

  void* data() {
    return packed_.empty() ? tensor_.data
                           : packed_.data() + ((static_cast<std::byte*>(tensor_.data) - codes()) / 2);
  }

  void unpack() const {
    for (size_t i = 0; i < packed_.size(); ++i) {
      codes()[2 * i] = packed_[i] & std::byte{0x0F};
      // After an odd count, the rest of the last byte is the kernel's to overwrite.
      if (&codes()[2 * i] != last_) codes()[(2 * i) + 1] = packed_[i] >> 4;
    }
  }

 private:
  std::byte* codes() const { return static_cast<std::byte*>(tensor_.allocation); }

  const fpconform_tensor& tensor_;
  const std::byte* last_;
  std::vector<std::byte> packed_;
};

}  // namespace

std::string reorder(Session& session, const backend::Call& call) {
  const backend::TensorView x = call.tensor("x");
  const backend::TensorView out = call.tensor("out");
  for (const backend::TensorView& tensor : {x, out}) {
    if (tensor.format() == "e2m1" && tensor.rows() > 1 && tensor.row_stride() % 2 != 0)
      throw backend::Unsupported(
          "oneDNN packs two FP4 values into a byte, so each row must start at an even element");
  }
  const dnnl::memory::desc from = describe(x);
  const dnnl::memory::desc to = describe(out);
  require_native_rounding(call);
  const auto description = create(
      "reorder", [&] { return dnnl::reorder::primitive_desc(session.engine, from, session.engine, to); });

  Buffer source(x);
  Buffer destination(out);
  run_primitive(session, description,
                {{DNNL_ARG_SRC, {from, session.engine, source.data()}},
                 {DNNL_ARG_DST, {to, session.engine, destination.data()}}});
  source.unpack();
  destination.unpack();
  return description.impl_info_str();
}

}  // namespace fpconform::onednn
