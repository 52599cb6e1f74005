fpconform_layer(cases
  SOURCES
    convert.cpp dequantize.cpp elementwise.cpp fit.cpp matmul.cpp matmul_draft.cpp matmul_elements.cpp matmul_lattice.cpp
    matmul_periodic.cpp matmul_powers.cpp matmul_rocke.cpp matmul_scales.cpp quantize.cpp values.cpp
  USES framework references)
