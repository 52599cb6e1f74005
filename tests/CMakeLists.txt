include(conformance.cmake)

find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

fpconform_module(fpconform_misbehaving misbehaving ${CMAKE_CURRENT_BINARY_DIR} modules/misbehaving.cpp)
target_link_libraries(fpconform_misbehaving PRIVATE fpconform_cpu)
fpconform_module(fpconform_rack rack ${CMAKE_CURRENT_BINARY_DIR} modules/rack.cpp)
target_link_libraries(fpconform_rack PRIVATE fpconform_cpu)
# In C, which also shows that the interface is C.
foreach(kind IN ITEMS minimal future nameless)
  fpconform_module(fpconform_${kind} ${kind} ${CMAKE_CURRENT_BINARY_DIR} modules/minimal.c)
  list(APPEND modules fpconform_${kind})
endforeach()
target_compile_definitions(fpconform_future PRIVATE CLAIMED_ABI_VERSION=99)
target_compile_definitions(fpconform_nameless PRIVATE fpconform_get_backend=some_other_name)

if(FPCONFORM_GPU)
  include(gpu.cmake)
endif()

# These are built elsewhere, by `./dev fuzz` and `./dev test-install`. As targets, they are linted too.
add_executable(fpconform_fuzz EXCLUDE_FROM_ALL fuzz/readers.cpp)
target_link_libraries(fpconform_fuzz PRIVATE fpconform_diagnosis)
target_link_options(fpconform_fuzz PRIVATE -fsanitize=fuzzer)
add_library(fpconform_examples OBJECT EXCLUDE_FROM_ALL ../examples/gtest/kernel_test.cpp ../examples/plugin/plugin.cpp)
target_link_libraries(fpconform_examples PRIVATE fpconform::library GTest::gmock)

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
if(NOT FPCONFORM_GPU)
  list(FILTER test_sources EXCLUDE REGEX "/gpu_test.cpp$")
endif()
add_executable(fpconform_tests ${test_sources})
if(FPCONFORM_UNITY)
  target_precompile_headers(fpconform_tests PRIVATE <fmt/format.h> <rapidcheck.h> <fstream> <map> <set> program.h)
endif()
target_link_libraries(fpconform_tests PRIVATE
  fpconform_diagnosis fpconform_reports fpconform_cpu fpconform_highway fpconform_library Boost::headers GTest::gmock rapidcheck fmt::fmt nlohmann_json::nlohmann_json
  pugixml::pugixml)
target_compile_definitions(fpconform_tests PRIVATE
  PROGRAM_PATH="$<TARGET_FILE:fpconform>" MODULE_FOLDER="${CMAKE_CURRENT_BINARY_DIR}"
  MODULE_SUFFIX="${CMAKE_SHARED_MODULE_SUFFIX}" BUILD_FOLDER="${PROJECT_BINARY_DIR}" ${gpu_paths})
# The tests spend their time in the libraries, so optimizing them only slows the build.
target_compile_options(fpconform_tests PRIVATE -O0)
add_dependencies(fpconform_tests fpconform_with_stand_ins fpconform_misbehaving fpconform_rack ${modules})
gtest_discover_tests(fpconform_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES LABELS unit TIMEOUT 900)
