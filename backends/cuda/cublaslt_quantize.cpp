#include "backends/cuda/cublaslt_quantize.h"

#include <cmath>
#include <limits>

#include "fpconform/layouts.h"

namespace fpconform::cuda {
namespace {

// It fills whole tiles of scales in both block modes.
constexpr int64_t kDepthOfZeros = 128;

class Epilogue {
 public:
  Epilogue(gpu::Device& device, const blas::Scaling& scaling, const backend::Call& call)
      : device_(device),
        x_(call.tensor("x")),
        out_(call.tensor("out")),
        scale_(call.tensor("scale")),
        operands_(device, call),
        statement_{scaling} {
    const bool chooses_scales = scale_.raw().is_output != 0;
    if (chooses_scales) require_finite_x();
    blas::Gemm& gemm = statement_.gemms.emplace_back(zeros_plus_x());
    if (scaling.a != blas::ScaleLayout::none) {
      tiles_ = blas::pack_scales(scale_, 0, scaling.a);
      gemm.block_scales = operands_.copies().add(tiles_);
      gemm.scale_a = zeros(backend::detail::round_up(out_.rows(), 128) * kDepthOfZeros / 16);
      gemm.scale_b = zeros(backend::detail::round_up(out_.columns(), 128) * kDepthOfZeros / 16);
      if (const std::optional given = call.find("tensor_scale")) gemm.scale_out = upload_reciprocal(*given);
    } else if (chooses_scales) {
      gemm.amax = zeros(sizeof(float));
      gemm.scale_out = zeros(sizeof(float));
    } else {
      gemm.scale_out = upload_reciprocal(scale_);
    }
  }

  void run(blas::Library& library, const backend::Call& call, const backend::Reply& reply) {
    const blas::Library::Choice choice = library.choose({&statement_, 1}, call, reply);
    std::optional<float> chosen_scale;
    if (gemm().amax == nullptr) {
      library.launch(choice);
    } else {
      // The scale that is judged comes from the second launch, whose amax must not depend on its output
      // scale.
      chosen_scale = scale_from_amax(library, choice, 1 / scale_from_amax(library, choice, 1));
    }
    operands_.finish(reply);
    if (chosen_scale) *scale_.data<float>() = *chosen_scale;
    if (gemm().block_scales != nullptr) {
      device_.download(tiles_.data(), gemm().block_scales, tiles_.size());
      blas::unpack_tiles(tiles_, scale_);
    }
    if (is_fp4()) unpack_out();
    settle_zeros();
  }

 private:
  const blas::Gemm& gemm() const { return statement_.gemms.front(); }
  bool is_fp4() const { return out_.format() == "e2m1"; }
  uint16_t code_of_x(int64_t row, int64_t column) const {
    return x_.data<const uint16_t>()[(row * x_.row_stride()) + column];
  }

  template <class Visit>
  void for_each_element(Visit visit) const {
    for (int64_t row = 0; row < out_.rows(); ++row) {
      for (int64_t column = 0; column < out_.columns(); ++column) visit(row, column);
    }
  }

  void require_finite_x() const {
    const uint16_t exponent = x_.format() == "f16" ? 0x7C00 : 0x7F80;
    for_each_element([&](int64_t row, int64_t column) {
      if ((code_of_x(row, column) & exponent) == exponent)
        throw backend::Unsupported("cuBLASLt does not document the largest magnitude of NaNs or infinities");
    });
  }

  std::byte* zeros(int64_t bytes) { return operands_.copies().add(blas::Bytes(static_cast<size_t>(bytes))); }

  blas::Gemm zeros_plus_x() {
    const auto operand = [&](std::string_view format, int64_t rows) {
      return blas::Matrix{format, rows, kDepthOfZeros, kDepthOfZeros, 0, zeros(rows * kDepthOfZeros)};
    };
    // An e5m2 result needs one such operand, and there may not be two.
    return {.a = operand(out_.format(), out_.rows()),
            .b = operand(is_fp4() ? "e2m1" : "e4m3", out_.columns()),
            .c = operands_.matrix("x"),
            .out = operands_.matrix("out"),
            .beta = 1};
  }

  // The library's output scale multiplies.
  std::byte* upload_reciprocal(const backend::TensorView& scale) {
    const float reciprocal = 1 / *scale.data<const float>();
    if (!std::isnormal(reciprocal) || reciprocal < 0)
      throw backend::Unsupported(
          "cuBLASLt takes the reciprocal of the scale, which must be a positive normal f32");
    return operands_.copies().add(blas::bytes_of(std::vector{reciprocal}));
  }

  float scale_from_amax(const blas::Library& library, const blas::Library::Choice& choice,
                        float scale_out) const {
    // The library must replace this, whether or not it is larger.
    float amax = std::numeric_limits<float>::max();
    device_.upload(gemm().amax, &amax, sizeof amax);
    device_.upload(gemm().scale_out, &scale_out, sizeof scale_out);
    library.launch(choice);
    device_.download(&amax, gemm().amax, sizeof amax);
    const float top = out_.format() == "e4m3" ? 448 : 57344;
    // A smaller scale would have no reciprocal. A NaN stays.
    return std::max(amax / top, std::numeric_limits<float>::min());
  }

  void unpack_out() const {
    blas::Bytes pairs(static_cast<size_t>(out_.rows() * out_.row_stride() / 2));
    device_.download(pairs.data(), gemm().out.data, pairs.size());
    for_each_element([&](int64_t row, int64_t column) {
      *out_.at(row, column) =
          (pairs[((row * out_.row_stride()) + column) / 2] >> (column % 2 * 4)) & std::byte{0xF};
    });
  }

  // Adding the products turns -0 into +0 before the quantizer sees it, so those signs are put back.
  void settle_zeros() const {
    const auto sign = static_cast<std::byte>(is_fp4() ? 0x08 : 0x80);
    for_each_element([&](int64_t row, int64_t column) {
      const uint16_t x = code_of_x(row, column);
      if ((x & 0x7FFF) != 0) return;
      std::byte& code = *out_.at(row, column);
      if (code == std::byte{} && x != 0) code = sign;
      // The manual's formula makes this 0 times infinity.
      if (is_fp4() && (code & ~sign) != std::byte{} && *scale_.at(row, column / 16) == std::byte{})
        throw backend::Unsupported("cuBLASLt does not document what a zero becomes under a block scale of 0");
    });
  }

  gpu::Device& device_;
  backend::TensorView x_;
  backend::TensorView out_;
  backend::TensorView scale_;
  blas::Operands operands_;
  blas::Statement statement_;
  blas::Bytes tiles_;  // the block scales
};

}  // namespace

void quantize_in_epilogue(blas::Library& library, gpu::Device& device, const blas::Scaling& scaling,
                          const backend::Call& call, const backend::Reply& reply) {
  Epilogue(device, scaling, call).run(library, call, reply);
}

}  // namespace fpconform::cuda
