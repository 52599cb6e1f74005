add_library(fpconform_cpu STATIC
  arithmetic.cpp attention.cpp backend.cpp codec.cpp epilogue.cpp formats.cpp fused.cpp gemm.cpp grouped.cpp
  matmul.cpp online_softmax.cpp pointwise.cpp quantize.cpp
  scales.cpp stochastic.cpp)
# Highway includes these once for each instruction set.
fpconform_joins_folders(fpconform_cpu APART arithmetic.cpp codec.cpp gemm.cpp)
target_include_directories(fpconform_cpu PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fpconform_cpu PUBLIC fpconform_abi fpconform_platform PRIVATE fpconform_highway Threads::Threads)

fpconform_built_in(cpu "")
