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
  set(gpu_tests gpu_test.cpp)
endif()

# These are built elsewhere, by `./dev fuzz` and `./dev test-install`. As targets, they are linted too.
add_executable(fpconform_fuzz EXCLUDE_FROM_ALL fuzz/readers.cpp)
target_link_libraries(fpconform_fuzz PRIVATE fpconform_engine)
target_link_options(fpconform_fuzz PRIVATE -fsanitize=fuzzer)
add_library(fpconform_examples OBJECT EXCLUDE_FROM_ALL ../examples/gtest/kernel_test.cpp ../examples/plugin/plugin.cpp)
target_link_libraries(fpconform_examples PRIVATE fpconform::library GTest::gmock)

add_executable(fpconform_tests
  attention_test.cpp stochastic_test.cpp weights_test.cpp
  captures_test.cpp cases_test.cpp cli_test.cpp comparison_test.cpp diagnosis_test.cpp elementwise_test.cpp
  files_test.cpp gate_test.cpp large_test.cpp library_test.cpp main.cpp matmul_test.cpp misbehaving_test.cpp onednn_test.cpp
  program.cpp quantize_test.cpp reports_test.cpp rounding_test.cpp scale_test.cpp settings_test.cpp support.cpp
  units_test.cpp vectors_test.cpp waivers_test.cpp ${gpu_tests})
target_link_libraries(fpconform_tests PRIVATE
  fpconform_engine fpconform_reports fpconform_cpu fpconform_highway fpconform_library Boost::headers GTest::gmock rapidcheck fmt::fmt nlohmann_json::nlohmann_json
  pugixml::pugixml)
target_compile_definitions(fpconform_tests PRIVATE
  PROGRAM_PATH="$<TARGET_FILE:fpconform>" MODULE_FOLDER="${CMAKE_CURRENT_BINARY_DIR}"
  MODULE_SUFFIX="${CMAKE_SHARED_MODULE_SUFFIX}" BUILD_FOLDER="${PROJECT_BINARY_DIR}" ${gpu_paths})
# The tests spend their time in the libraries, so optimizing them only slows the build.
target_compile_options(fpconform_tests PRIVATE -O0)
add_dependencies(fpconform_tests fpconform fpconform_misbehaving fpconform_rack ${modules})
gtest_discover_tests(fpconform_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES LABELS unit TIMEOUT 900)
