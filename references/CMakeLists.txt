# Highway includes a file once for each instruction set, so it cannot be joined to others.
fpconform_layer(references USES framework APART numerics/gemm.cpp numerics/lanes.cpp numerics/panels.cpp
  numerics/strips.cpp
  LIBRARIES Boost::headers fpconform_highway Threads::Threads)

# GCC reads the small-number storage of Boost's cpp_int, once inlined, as an overrun.
target_compile_options(fpconform_references PRIVATE
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds;-Wno-stringop-overflow;-Wno-stringop-overread>")

# Nothing reads errno or the floating-point flags. Saying so changes no value, and lets loops with roots and choices vectorize.
if(NOT MSVC)
  target_compile_options(fpconform_references PRIVATE -fno-math-errno -fno-trapping-math)
endif()
