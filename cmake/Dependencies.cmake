# The libraries that every build needs. A backend looks for its own SDK, and may do without.

# pip and FetchContent have no step in which to install them, so there they come from conda-forge if need be.
function(fpconform_provide_dependencies)
  set(missing "")
  foreach(header IN ITEMS boost/version.hpp fmt/format.h hwy/highway.h CLI/CLI.hpp nlohmann/json.hpp toml++/toml.h
          pugixml.hpp openblas_config.h)
    unset(folder)
    find_path(folder ${header} PATH_SUFFIXES openblas NO_CACHE)
    if(NOT folder)
      list(APPEND missing ${header})
    endif()
  endforeach()
  if(NOT missing)
    return()
  endif()
  set(prefix ${PROJECT_SOURCE_DIR}/.deps/build)
  if(NOT EXISTS ${prefix}/created-from.yml)
    set(prefix ${PROJECT_BINARY_DIR}/.deps)
  endif()
  if(NOT EXISTS ${prefix}/created-from.yml)
    find_program(conda NAMES micromamba mamba conda NO_CACHE)
    if(NOT conda OR NOT FPCONFORM_FETCH_DEPENDENCIES)
      list(JOIN missing ", " missing)
      message(FATAL_ERROR "fpconform did not find ${missing}. Run `./dev deps` in its checkout, or see docs/building.md.")
    endif()
    message(STATUS "fpconform: installing its dependencies from conda-forge into ${prefix}")
    execute_process(COMMAND ${CMAKE_COMMAND} -E env CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true
      ${conda} env create --quiet --prefix ${prefix} --file ${PROJECT_SOURCE_DIR}/environment.yml COMMAND_ERROR_IS_FATAL ANY)
    file(COPY_FILE ${PROJECT_SOURCE_DIR}/environment.yml ${prefix}/created-from.yml)
  endif()
  set(CMAKE_PREFIX_PATH ${prefix} ${CMAKE_PREFIX_PATH} PARENT_SCOPE)
  set(provided_libraries ${prefix}/lib PARENT_SCOPE)
endfunction()
fpconform_provide_dependencies()

find_package(Threads REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED)
find_package(fmt 8 CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(CLI11 2 CONFIG REQUIRED)
find_package(nlohmann_json 3.10 CONFIG REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)
find_package(pugixml CONFIG REQUIRED)

set(BLA_VENDOR OpenBLAS)
find_package(BLAS REQUIRED)
find_path(CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas REQUIRED)

add_library(fpconform_highway INTERFACE)
target_link_libraries(fpconform_highway INTERFACE hwy::hwy)
# Each instruction set is one more compilation of the kernels. These add nothing that the kernels use; the
# scalable ones have vectors that cannot be kept in an array.
if(hwy_VERSION VERSION_LESS 1.4)
  set(unused_sets "HWY_SSSE3|HWY_AVX3_DL")
else()
  set(unused_sets "HWY_SSSE3|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2")
endif()
target_compile_definitions(fpconform_highway INTERFACE
  "HWY_DISABLED_TARGETS=(${unused_sets}|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

# Boost.DLL and Boost.Process. Boost.Filesystem would tie us to the libstdc++ that it was built with, so it is
# used only where they cannot do without.
add_library(fpconform_boost INTERFACE)
target_link_libraries(fpconform_boost INTERFACE Boost::headers)
if(Boost_VERSION VERSION_LESS 1.86)
  find_package(Boost CONFIG REQUIRED COMPONENTS filesystem)
  target_link_libraries(fpconform_boost INTERFACE Boost::filesystem)
else()
  target_compile_definitions(fpconform_boost INTERFACE BOOST_DLL_USE_STD_FS BOOST_PROCESS_USE_STD_FS)
endif()
