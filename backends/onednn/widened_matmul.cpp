// The route that most processors must take: widen the elements exactly, let oneDNN sum each group of K that
// shares its scales, and apply the scales afterwards. Folding scales into bf16 operands would be wrong, since
// the bf16 instructions read subnormals as zero. Widening and the epilogue are the cpu backend's.

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "backends/cpu/codec.h"
#include "backends/cpu/epilogue.h"
#include "backends/cpu/scales.h"
#include "backends/onednn/session.h"

namespace fpconform::onednn {
namespace {

using backend::TensorView;
using dnnl::memory;

// `count` groups of `width` K positions each, from `first` on.
struct Groups {
  int64_t first;
  int64_t count;
  int64_t width;
};

class WidenedMatmul {
 public:
  WidenedMatmul(Session& session, const backend::Call& call, std::string_view wide_format)
      : session_(session),
        wide_format_(wide_format),
        a_(call.tensor("a")),
        b_(call.tensor("b")),
        scales_a_(call, a_, "scale_a", "block_a"),
        scales_b_(call, b_, "scale_b", "block_b"),
        epilogue_(call),
        m_(a_.matrix_rows()),
        n_(b_.matrix_rows()) {}

  std::string run() {
    const int64_t depth = a_.columns();
    const int64_t width = std::gcd(scales_a_.block().columns, scales_b_.block().columns);
    std::string implementation;
    for (int64_t item = 0; item < a_.matrices(); ++item) {
      std::vector<float> sums(static_cast<size_t>(m_ * n_));
      for (const Groups groups :
           {Groups{depth - (depth % width), 1, depth % width}, Groups{0, depth / width, width}}) {
        if (groups.count * groups.width != 0) implementation = add_groups(item, groups, sums);
      }
      for (int64_t i = 0; i < m_; ++i) epilogue_.finish_row((item * m_) + i, 0, &sums[i * n_], n_);
    }
    return "widened-" + std::string(wide_format_) + ":" + implementation;
  }

 private:
  dnnl::matmul::primitive_desc describe_product(const Groups& groups) const {
    const DataType wide = data_type_of(wide_format_);
    const memory::desc a({groups.count, m_, groups.width}, wide, memory::format_tag::abc);
    const memory::desc b({groups.count, groups.width, n_}, wide, memory::format_tag::acb);
    const memory::desc partial({groups.count, m_, n_}, DataType::f32, memory::format_tag::abc);
#if DNNL_VERSION_MAJOR >= 3
    return {session_.engine, a, b, partial};
#else
    return {dnnl::matmul::desc(a, b, partial), session_.engine};
#endif
  }

  // As [group][row][position].
  memory widen(const TensorView& operand, int64_t item, const Groups& groups,
               const memory::desc& description) const {
    const cpu::Encoder encoder{cpu::codec_of(wide_format_)};
    const cpu::Codec& codec = cpu::codec_of(operand.format());
    const int64_t rows = operand.matrix_rows();
    memory wide(description, session_.engine);
    auto* next = static_cast<std::byte*>(wide.get_data_handle());
    std::vector<float> values(static_cast<size_t>(groups.width));
    for (int64_t group = 0; group < groups.count; ++group) {
      for (int64_t row = 0; row < rows; ++row, next += groups.width * encoder.codec.bytes) {
        cpu::decode(codec, operand.at((item * rows) + row, groups.first + (group * groups.width)),
                    values.data(), groups.width);
        cpu::encode(encoder, values.data(), next, groups.width);
      }
    }
    return wide;
  }

  std::string add_groups(int64_t item, const Groups& groups, std::vector<float>& sums) {
    const auto description = create("matmul", [&] { return describe_product(groups); });
    const memory partial(description.dst_desc(), session_.engine);
    auto* partial_sum = static_cast<float*>(partial.get_data_handle());
    // The runner cannot poison this buffer, so a sum that oneDNN leaves unwritten has to show as NaN.
    std::fill_n(partial_sum, groups.count * m_ * n_, std::numeric_limits<float>::quiet_NaN());
    const memory a = widen(a_, item, groups, description.src_desc());
    const memory b = widen(b_, item, groups, description.weights_desc());
    dnnl::matmul(description)
        .execute(session_.stream, {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, partial}});
    session_.stream.wait();

    std::vector<float> column_scales(static_cast<size_t>(n_));
    for (int64_t group = 0; group < groups.count; ++group) {
      const int64_t k = groups.first + (group * groups.width);
      for (int64_t j = 0; j < n_; ++j) column_scales[j] = scales_b_.at((item * n_) + j, k);
      for (int64_t i = 0; i < m_; ++i, partial_sum += n_) {
        const float row_scale = scales_a_.at((item * m_) + i, k);
        for (int64_t j = 0; j < n_; ++j) sums[(i * n_) + j] += partial_sum[j] * row_scale * column_scales[j];
      }
    }
    return description.impl_info_str();
  }

  Session& session_;
  std::string_view wide_format_;
  TensorView a_;
  TensorView b_;
  cpu::Scales scales_a_;
  cpu::Scales scales_b_;
  cpu::Epilogue epilogue_;
  int64_t m_;
  int64_t n_;
};

}  // namespace

std::string widened_matmul(Session& session, const backend::Call& call) {
  backend::decline_if_large(call, "the widened route");
  try {
    return WidenedMatmul(session, call, "bf16").run();
  } catch (const backend::Unsupported&) {
    // oneDNN has no bf16 matmul below AVX-512.
    return WidenedMatmul(session, call, "f32").run();
  }
}

}  // namespace fpconform::onednn
