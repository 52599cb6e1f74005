fpconform_layer(references
  SOURCES
    attention.cpp compute.cpp convert.cpp dequantize.cpp elementwise.cpp exact.cpp lanes.cpp matmul.cpp matmul_bulk.cpp
    matmul_codebook.cpp matmul_definition.cpp matmul_enclosure.cpp matmul_expectations.cpp matmul_item.cpp matmul_model.cpp matmul_screen.cpp
    matmul_terms.cpp matmul_tiling.cpp matrix_units.cpp output_check.cpp quantize.cpp real_functions.cpp rounding.cpp
    stochastic.cpp strength_meter.cpp sum_bound.cpp
  USES framework
  LIBRARIES Boost::headers BLAS::BLAS fpconform_highway Threads::Threads)
target_include_directories(fpconform_references SYSTEM PRIVATE ${CBLAS_INCLUDE_DIR})

# GCC reads the small-number storage of Boost's cpp_int, once inlined, as an overrun.
set_source_files_properties(exact.cpp matmul_definition.cpp real_functions.cpp elementwise.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds;-Wno-stringop-overflow;-Wno-stringop-overread>")
