# One ctest test for each backend and operation. The program knows its operations, so ctest asks it for them.
get_property(backends GLOBAL PROPERTY FPCONFORM_BACKENDS)
# The first fails on purpose, and the second is no product. The unit tests cover both.
list(REMOVE_ITEM backends faulty model)
file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/conformance_tests.cmake CONTENT
  "set(program [[$<TARGET_FILE:fpconform>]])
set(backends ${backends})
include([[${CMAKE_CURRENT_SOURCE_DIR}/discover_conformance.cmake]])
")
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_BINARY_DIR}/conformance_tests.cmake)
