# Highway includes a file once for each instruction set, so it cannot be joined to others.
fpconform_layer(references USES framework APART numerics/lanes.cpp
  LIBRARIES Boost::headers BLAS::BLAS fpconform_highway Threads::Threads)
target_include_directories(fpconform_references SYSTEM PRIVATE ${CBLAS_INCLUDE_DIR})

# GCC reads the small-number storage of Boost's cpp_int, once inlined, as an overrun.
target_compile_options(fpconform_references PRIVATE
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds;-Wno-stringop-overflow;-Wno-stringop-overread>")
