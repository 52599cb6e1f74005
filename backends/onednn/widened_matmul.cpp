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

// Rows of an operand, counted on through the batch.
struct RowRange {
  int64_t first;
  int64_t count;
};

// A large problem goes in pieces, since each group has a partial sum for each output.
constexpr int64_t kMostRows = 512;
constexpr int64_t kMostPartialSums = 1 << 24;

class WidenedMatmul {
 public:
  WidenedMatmul(Session& session, const backend::Call& call, std::string_view wide_format)
      : session_(session),
        wide_format_(wide_format),
        a_(call.tensor("a")),
        b_(call.tensor("b")),
        scales_a_(call, a_, "scale_a", "block_a"),
        scales_b_(call, b_, "scale_b", "block_b"),
        epilogue_(call) {}

  std::string run() {
    const int64_t m = a_.matrix_rows();
    const int64_t n = b_.matrix_rows();
    for (int64_t item = 0; item < a_.matrices(); ++item) {
      for (int64_t i = 0; i < m; i += kMostRows) {
        for (int64_t j = 0; j < n; j += kMostRows)
          run_piece({(item * m) + i, std::min(kMostRows, m - i)},
                    {(item * n) + j, std::min(kMostRows, n - j)});
      }
    }
    return "widened-" + std::string(wide_format_) + ":" + implementation_;
  }

 private:
  void run_piece(RowRange of_a, RowRange of_b) {
    const int64_t depth = a_.columns();
    const int64_t width = std::gcd(scales_a_.block().columns, scales_b_.block().columns);
    std::vector<float> sums(static_cast<size_t>(of_a.count * of_b.count));
    if (depth % width != 0) add_groups(of_a, of_b, {depth - (depth % width), 1, depth % width}, sums);
    const int64_t at_once = kMostPartialSums / std::ssize(sums);
    for (int64_t group = 0; group < depth / width; group += at_once)
      add_groups(of_a, of_b, {group * width, std::min(at_once, (depth / width) - group), width}, sums);
    for (int64_t i = 0; i < of_a.count; ++i)
      epilogue_.finish_row(of_a.first + i, of_b.first % b_.matrix_rows(), &sums[i * of_b.count], of_b.count);
  }

  dnnl::matmul::primitive_desc describe_product(int64_t m, int64_t n, const Groups& groups) const {
    const DataType wide = data_type_of(wide_format_);
    const memory::desc a({groups.count, m, groups.width}, wide, memory::format_tag::abc);
    const memory::desc b({groups.count, groups.width, n}, wide, memory::format_tag::acb);
    const memory::desc partial({groups.count, m, n}, DataType::f32, memory::format_tag::abc);
#if DNNL_VERSION_MAJOR >= 3
    return {session_.engine, a, b, partial};
#else
    return {dnnl::matmul::desc(a, b, partial), session_.engine};
#endif
  }

  // As [group][row][position].
  memory widen(const TensorView& operand, RowRange rows, const Groups& groups,
               const memory::desc& description) const {
    const cpu::Encoder encoder{cpu::codec_of(wide_format_)};
    const cpu::Codec& codec = cpu::codec_of(operand.format());
    memory wide(description, session_.engine);
    auto* next = static_cast<std::byte*>(wide.get_data_handle());
    std::vector<float> values(static_cast<size_t>(groups.width));
    for (int64_t group = 0; group < groups.count; ++group) {
      for (int64_t row = 0; row < rows.count; ++row, next += groups.width * encoder.codec.bytes) {
        cpu::decode(codec, operand.at(rows.first + row, groups.first + (group * groups.width)), values.data(),
                    groups.width);
        cpu::encode(encoder, values.data(), next, groups.width);
      }
    }
    return wide;
  }

  void add_groups(RowRange of_a, RowRange of_b, const Groups& groups, std::vector<float>& sums) {
    const int64_t m = of_a.count;
    const int64_t n = of_b.count;
    const auto description = create("matmul", [&] { return describe_product(m, n, groups); });
    const memory partial(description.dst_desc(), session_.engine);
    auto* partial_sum = static_cast<float*>(partial.get_data_handle());
    // The runner cannot poison this buffer, so a sum that oneDNN leaves unwritten has to show as NaN.
    std::fill_n(partial_sum, groups.count * m * n, std::numeric_limits<float>::quiet_NaN());
    const memory a = widen(a_, of_a, groups, description.src_desc());
    const memory b = widen(b_, of_b, groups, description.weights_desc());
    implementation_ = run_primitive(session_, description,
                                    {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, partial}});

    std::vector<float> column_scales(static_cast<size_t>(n));
    for (int64_t group = 0; group < groups.count; ++group) {
      const int64_t k = groups.first + (group * groups.width);
      for (int64_t j = 0; j < n; ++j) column_scales[j] = scales_b_.at(of_b.first + j, k);
      for (int64_t i = 0; i < m; ++i, partial_sum += n) {
        const float row_scale = scales_a_.at(of_a.first + i, k);
        for (int64_t j = 0; j < n; ++j) sums[(i * n) + j] += partial_sum[j] * row_scale * column_scales[j];
      }
    }
  }

  Session& session_;
  std::string_view wide_format_;
  TensorView a_;
  TensorView b_;
  cpu::Scales scales_a_;
  cpu::Scales scales_b_;
  cpu::Epilogue epilogue_;
  std::string implementation_;
};

}  // namespace

std::string widened_matmul(Session& session, const backend::Call& call) {
  try {
    return WidenedMatmul(session, call, "bf16").run();
  } catch (const backend::Unsupported&) {
    // oneDNN has no bf16 matmul below AVX-512.
    return WidenedMatmul(session, call, "f32").run();
  }
}

}  // namespace fpconform::onednn
