add_library(fpconform_cpu STATIC
  arithmetic.cpp backend.cpp codec.cpp epilogue.cpp formats.cpp gemm.cpp matmul.cpp pointwise.cpp quantize.cpp
  scales.cpp)
target_include_directories(fpconform_cpu PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fpconform_cpu PUBLIC fpconform_abi PRIVATE hwy::hwy Threads::Threads)

# Each instruction set is one more compilation of the kernels. These add nothing that the kernels use; the
# scalable ones have vectors that cannot be kept in an array.
if(hwy_VERSION VERSION_LESS 1.4)
  set(unused_sets "HWY_SSSE3|HWY_AVX3_DL")
else()
  set(unused_sets "HWY_SSSE3|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2")
endif()
target_compile_definitions(fpconform_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(${unused_sets}|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

fpconform_built_in(cpu "")
