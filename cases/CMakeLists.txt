fpconform_layer(cases
  SOURCES
    attention.cpp convert.cpp dequantize.cpp elementwise.cpp fit.cpp matmul.cpp matmul_codebook.cpp matmul_draft.cpp matmul_elements.cpp matmul_lattice.cpp
    matmul_periodic.cpp matmul_powers.cpp matmul_rocke.cpp matmul_scales.cpp quantize.cpp stochastic.cpp values.cpp
  USES framework references)
