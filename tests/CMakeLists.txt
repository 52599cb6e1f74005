include(conformance.cmake)

if(NOT FPCONFORM_LIBRARY_SOURCES)
  find_package(GTest CONFIG REQUIRED)
endif()
include(GoogleTest)

foreach(kind IN ITEMS misbehaving rack unreliable)
  fpconform_module(fpconform_${kind} ${kind} ${CMAKE_CURRENT_BINARY_DIR} modules/${kind}.cpp)
  target_link_libraries(fpconform_${kind} PRIVATE fpconform_cpu)
  fpconform_optimizes(fpconform_${kind} 0)
  list(APPEND modules fpconform_${kind})
endforeach()
fpconform_module(fpconform_production production ${CMAKE_CURRENT_BINARY_DIR} modules/production.cpp)
target_link_libraries(fpconform_production PRIVATE fpconform_references)
fpconform_optimizes(fpconform_production 2)
list(APPEND modules fpconform_production)
add_library(fpconform_independent_unit STATIC modules/independent_unit.cpp)
target_include_directories(fpconform_independent_unit PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fpconform_independent_unit PRIVATE Boost::headers)
fpconform_optimizes(fpconform_independent_unit 2)
fpconform_module(fpconform_any_unit any_unit ${CMAKE_CURRENT_BINARY_DIR} modules/any_unit.cpp)
target_link_libraries(fpconform_any_unit PRIVATE fpconform_independent_unit)
list(APPEND modules fpconform_any_unit)
fpconform_module(fpconform_new_chip new_chip ${CMAKE_CURRENT_BINARY_DIR} modules/new_chip.cpp)
fpconform_optimizes(fpconform_new_chip 1)
list(APPEND modules fpconform_new_chip)
# In C, which also shows that the interface is C.
foreach(kind IN ITEMS minimal future nameless)
  fpconform_module(fpconform_${kind} ${kind} ${CMAKE_CURRENT_BINARY_DIR} modules/minimal.c)
  list(APPEND modules fpconform_${kind})
endforeach()
if(NOT WIN32)
  fpconform_module(fpconform_trace_worker trace_worker ${CMAKE_CURRENT_BINARY_DIR} modules/trace_worker.c)
endif()
target_compile_definitions(fpconform_future PRIVATE CLAIMED_ABI_VERSION=99)
target_compile_definitions(fpconform_nameless PRIVATE fpconform_get_backend=some_other_name)

file(GLOB releases RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/releases CONFIGURE_DEPENDS releases/*/include)
foreach(headers IN LISTS releases)
  cmake_path(GET headers PARENT_PATH release)
  string(REPLACE . _ name released_${release})
  fpconform_module(fpconform_${name}_minimal ${name}_minimal ${CMAKE_CURRENT_BINARY_DIR} modules/minimal.c)
  fpconform_module(fpconform_${name}_plugin ${name}_plugin ${CMAKE_CURRENT_BINARY_DIR} modules/released_plugin.cpp)
  add_executable(fpconform_${name}_user modules/released_user.c modules/minimal.c)
  target_link_libraries(fpconform_${name}_user PRIVATE fpconform_library)
  set(kinds minimal plugin user)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/releases/${headers}/fpconform/gtest.h)
    add_executable(fpconform_${name}_gtest modules/released_gtest.cpp)
    target_link_libraries(fpconform_${name}_gtest PRIVATE fpconform_library GTest::gmock)
    list(APPEND kinds gtest)
  endif()
  foreach(kind IN LISTS kinds)
    target_include_directories(fpconform_${name}_${kind} BEFORE PRIVATE releases/${headers})
    fpconform_optimizes(fpconform_${name}_${kind} 0)
    list(APPEND modules fpconform_${name}_${kind})
  endforeach()
endforeach()

if(FPCONFORM_GPU)
  include(gpu.cmake)
endif()

# These are built elsewhere, by `./dev fuzz` and `./dev test-install`. As targets, they are linted too.
add_executable(fpconform_fuzz EXCLUDE_FROM_ALL fuzz/readers.cpp)
target_link_libraries(fpconform_fuzz PRIVATE fpconform_diagnosis)
target_link_options(fpconform_fuzz PRIVATE -fsanitize=fuzzer)
if(FPCONFORM_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # The fuzzer shares this build with the tests. It is guided by the layers that read a file, since counting the
  # branches of the references would slow every test.
  foreach(layer IN ITEMS fuzz files operations engine)
    target_compile_options(fpconform_${layer} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
endif()
add_library(fpconform_examples OBJECT EXCLUDE_FROM_ALL ../examples/gtest/kernel_test.cpp ../examples/plugin/plugin.cpp)
target_link_libraries(fpconform_examples PRIVATE fpconform::library GTest::gmock)

add_executable(fpconform_fused_example ../examples/gtest/fused_test.cpp)
target_link_libraries(fpconform_fused_example PRIVATE fpconform::library GTest::gmock_main fpconform_manifest)
fpconform_optimizes(fpconform_fused_example 0)
add_test(NAME gtest.fused_example COMMAND fpconform_fused_example)

add_library(fpconform_test_support STATIC sharp_support.cpp support.cpp)
target_link_libraries(fpconform_test_support PUBLIC fpconform_operations Boost::headers GTest::gmock fmt::fmt nlohmann_json::nlohmann_json)
fpconform_joins_folders(fpconform_test_support)
# The tests spend their time in the libraries, so optimizing them only slows the build.
target_compile_options(fpconform_test_support PUBLIC $<IF:$<BOOL:${MSVC}>,/Od,-O0>)

# fpconform_unit_tests(TARGET SOURCES...): an executable, each of whose tests is one of ctest's.
function(fpconform_unit_tests target)
  add_executable(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${FPCONFORM_UNITY} UNITY_BUILD_BATCH_SIZE 8)
  target_link_libraries(${target} PRIVATE fpconform_test_support fpconform_manifest)
  gtest_discover_tests(${target} NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES LABELS unit TIMEOUT 900)
endfunction()

add_subdirectory(references)

file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
if(NOT FPCONFORM_GPU)
  list(FILTER test_sources EXCLUDE REGEX "/(gpu.*|blas|qualify)_test.cpp$")
endif()
set(system system/posix.cpp)
if(WIN32)
  set(system system/windows.cpp)
  # windows.h defines many plain words as macros.
  set_source_files_properties(${system} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
fpconform_unit_tests(fpconform_tests ${test_sources} main.cpp program.cpp ${system})
target_link_libraries(fpconform_tests PRIVATE
  fpconform_independent_unit fpconform_bringup fpconform_reports fpconform_cpu fpconform_highway fpconform_library
  fpconform::testbench pugixml::pugixml $<$<BOOL:${FPCONFORM_GPU}>:fpconform_gpu>)
target_compile_definitions(fpconform_tests PRIVATE
  PROGRAM_PATH="$<TARGET_FILE:fpconform>" MODULE_FOLDER="${CMAKE_CURRENT_BINARY_DIR}"
  MODULE_SUFFIX="${CMAKE_SHARED_MODULE_SUFFIX}" BUILD_FOLDER="${PROJECT_BINARY_DIR}" SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
  CMAKE_PATH="${CMAKE_COMMAND}" CTEST_PATH="${CMAKE_CTEST_COMMAND}" CMAKE_GENERATOR="${CMAKE_GENERATOR}"
  CMAKE_MAKE_PROGRAM="${CMAKE_MAKE_PROGRAM}" CMAKE_CROSSCOMPILING=$<BOOL:${CMAKE_CROSSCOMPILING}> ${gpu_paths})
add_dependencies(fpconform_tests fpconform_with_stand_ins ${modules})

if(NOT WIN32 AND NOT FPCONFORM_SANITIZE)
  add_test(NAME testbench.example COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/testbench/run ${PROJECT_BINARY_DIR} ${CMAKE_COMMAND}
    ${CMAKE_CTEST_COMMAND} -G ${CMAKE_GENERATOR} -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
  set_tests_properties(testbench.example PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900)
endif()
