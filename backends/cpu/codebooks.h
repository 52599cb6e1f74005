#pragma once

// The 4-bit weights of bitsandbytes, to the nine digits that name an f32.

#include <array>
#include <string_view>

namespace fpconform::cpu {

using Codebook = std::array<float, 16>;

// Null for any other format.
inline const Codebook* codebook_of(std::string_view format) {
  static constexpr Codebook kNf4{-1,
                                 -0.696192801F,
                                 -0.525073051F,
                                 -0.394917488F,
                                 -0.284441382F,
                                 -0.184773430F,
                                 -0.0910500363F,
                                 0,
                                 0.0795802996F,
                                 0.160930201F,
                                 0.246112302F,
                                 0.337915242F,
                                 0.440709829F,
                                 0.562617004F,
                                 0.722956836F,
                                 1};
  static constexpr Codebook kFp4{
      0, 0.00520833349F,  0.666666687F,  1,  0.333333343F,  0.5F,  0.166666672F,  0.25F,
      0, -0.00520833349F, -0.666666687F, -1, -0.333333343F, -0.5F, -0.166666672F, -0.25F};
  if (format == "nf4") return &kNf4;
  return format == "bnbfp4" ? &kFp4 : nullptr;
}

}  // namespace fpconform::cpu
