# Nobody packages our dependencies for MinGW. So these are their targets, from the headers and sources that
# `./dev windows` gathers in FPCONFORM_LIBRARY_SOURCES.
set(sources ${FPCONFORM_LIBRARY_SOURCES})
set(XXHASH_INCLUDE_DIR ${sources}/include)
set(hwy_VERSION 1.0)

foreach(name IN ITEMS Boost::headers fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
  add_library(${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${name} INTERFACE ${sources}/include)
endforeach()
target_compile_definitions(fmt::fmt INTERFACE FMT_HEADER_ONLY)

# fpconform_builds_library(NAME INCLUDE folder... SOURCES glob...)
function(fpconform_builds_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "INCLUDE;SOURCES")
  list(TRANSFORM arg_INCLUDE PREPEND ${sources}/)
  list(TRANSFORM arg_SOURCES PREPEND ${sources}/)
  file(GLOB files ${arg_SOURCES})
  string(MAKE_C_IDENTIFIER outside_${name} target)
  add_library(${target} STATIC EXCLUDE_FROM_ALL ${files})
  add_library(${name} ALIAS ${target})
  target_include_directories(${target} SYSTEM PUBLIC ${arg_INCLUDE})
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_compile_options(${target} PRIVATE -w)
endfunction()

fpconform_builds_library(hwy::hwy INCLUDE highway
  SOURCES highway/hwy/abort.cc highway/hwy/aligned_allocator.cc highway/hwy/per_target.cc highway/hwy/targets.cc)
fpconform_builds_library(pugixml::pugixml INCLUDE pugixml/src SOURCES pugixml/src/pugixml.cpp)
fpconform_builds_library(GTest::gmock
  INCLUDE googletest/googletest googletest/googletest/include googletest/googlemock googletest/googlemock/include
  SOURCES googletest/googletest/src/gtest-all.cc googletest/googlemock/src/gmock-all.cc)
target_compile_options(outside_GTest__gmock PRIVATE -O0)
fpconform_builds_library(GTest::gmock_main INCLUDE googletest/googlemock/include SOURCES googletest/googlemock/src/gmock_main.cc)
target_link_libraries(outside_GTest__gmock_main PUBLIC GTest::gmock)
