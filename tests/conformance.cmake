# The tests that run the program on whole tiers. It knows its operations and kernels, so ctest asks it for them.
get_property(backends GLOBAL PROPERTY FPCONFORM_BACKENDS)
# The first fails on purpose, and the second is no product. The unit tests cover both.
list(REMOVE_ITEM backends faulty model)

# fpconform_discovers(FILE LENGTH): writes a script for ctest that adds the tests of that length.
function(fpconform_discovers file length)
  file(GENERATE OUTPUT ${file} CONTENT
    "set(program ${CMAKE_CROSSCOMPILING_EMULATOR} [[$<TARGET_FILE:fpconform>]])
set(unit_tests ${CMAKE_CROSSCOMPILING_EMULATOR} [[$<TARGET_FILE:fpconform_tests>]])
set(backends ${backends})
set(results [[${PROJECT_BINARY_DIR}/conformance]])
set(wanted_length ${length})
include([[${CMAKE_CURRENT_SOURCE_DIR}/discover_conformance.cmake]])
")
endfunction()

fpconform_discovers(${CMAKE_CURRENT_BINARY_DIR}/conformance_tests.cmake SHORT)
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/conformance_tests.cmake)
# No folder above names this one, so ctest runs the long tests only when it is pointed here, as by `./dev test-long`.
fpconform_discovers(${CMAKE_CURRENT_BINARY_DIR}/long/CTestTestfile.cmake LONG)
