# oneDNN's own package file insists on the SDK of any GPU runtime that it was built with, which we do not use.
find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.hpp)
find_library(ONEDNN_LIBRARY dnnl)
if(NOT FPCONFORM_ONEDNN)
  fpconform_built_in(onednn "it was left out of this build: configure with -DFPCONFORM_ONEDNN=ON")
  return()
elseif(NOT ONEDNN_INCLUDE_DIR OR NOT ONEDNN_LIBRARY)
  fpconform_built_in(onednn "oneDNN was not found at build time: install onednn or libdnnl-dev and build again")
  return()
endif()

fpconform_module(fpconform_onednn onednn ${PROJECT_BINARY_DIR}/backends
  attention.cpp backend.cpp brgemm.cpp elementwise.cpp integer_reorder.cpp native_matmul.cpp reorder.cpp session.cpp stochastic.cpp
  widened_matmul.cpp)
target_include_directories(fpconform_onednn SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
target_link_libraries(fpconform_onednn PRIVATE fpconform_cpu ${ONEDNN_LIBRARY})
fpconform_joins_folders(fpconform_onednn)
fpconform_optimizes(fpconform_onednn 2)
configure_file(waivers.toml ${PROJECT_BINARY_DIR}/backends/onednn.waivers.toml COPYONLY)

# What the headers have decides, not their version. The results are kept for one set of headers only.
include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_INCLUDES ${ONEDNN_INCLUDE_DIR})
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
file(MD5 ${ONEDNN_INCLUDE_DIR}/oneapi/dnnl/dnnl_version.h headers)
function(onednn_feature name symbol)
  check_cxx_source_compiles("#include <oneapi/dnnl/dnnl.h>\nauto feature = ${symbol};" ONEDNN_${name}_${headers})
  if(ONEDNN_${name}_${headers})
    target_compile_definitions(fpconform_onednn PRIVATE FPCONFORM_ONEDNN_HAS_${name})
  endif()
endfunction()
onednn_feature(FP8 dnnl_f8_e4m3)
onednn_feature(INT4 dnnl_s4)
onednn_feature(E8M0 dnnl_e8m0)
onednn_feature(E2M1 dnnl_f4_e2m1)
onednn_feature(SCALE_GROUPS dnnl_primitive_attr_set_scales)
onednn_feature(STOCHASTIC dnnl_rounding_mode_stochastic)

# The micro-kernels' interface changed until it had this function. Where the library lacks them, as most builds do,
# the tests still compile our side.
check_cxx_source_compiles("#define DNNL_EXPERIMENTAL_UKERNEL
#include <oneapi/dnnl/dnnl_ukernel.hpp>
auto feature = dnnl::ukernel::brgemm::get_B_pack_type(dnnl::memory::data_type::f8_e4m3, {});" ONEDNN_BRGEMM_${headers})
if(ONEDNN_BRGEMM_${headers})
  target_compile_definitions(fpconform_onednn PRIVATE FPCONFORM_ONEDNN_HAS_BRGEMM)
  if(FPCONFORM_TESTS)
    add_library(fpconform_brgemm_check OBJECT brgemm.cpp)
    target_include_directories(fpconform_brgemm_check SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
    target_compile_definitions(fpconform_brgemm_check PRIVATE FPCONFORM_ONEDNN_HAS_BRGEMM DNNL_EXPERIMENTAL_UKERNEL=)
    target_link_libraries(fpconform_brgemm_check PRIVATE fpconform_cpu)
  endif()
endif()

fpconform_built_in(onednn "")
