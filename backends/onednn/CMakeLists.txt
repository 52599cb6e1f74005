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
  backend.cpp elementwise.cpp native_matmul.cpp reorder.cpp session.cpp widened_matmul.cpp)
target_include_directories(fpconform_onednn SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
target_link_libraries(fpconform_onednn PRIVATE fpconform_cpu ${ONEDNN_LIBRARY})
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
onednn_feature(E8M0 dnnl_e8m0)
onednn_feature(E2M1 dnnl_f4_e2m1)
onednn_feature(SCALE_GROUPS dnnl_primitive_attr_set_scales)

fpconform_built_in(onednn "")
