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

add_test(NAME conformance.faults.catalogue COMMAND fpconform faults !right-*)
add_test(NAME conformance.faults.right COMMAND fpconform faults right-* --tier smoke --seed 2)
add_test(NAME conformance.faults.large COMMAND fpconform faults one-tile-repeated late-items-swapped one-k-block-dropped
  operand-offset-in-32-bits --tier full)
add_test(NAME conformance.sweep COMMAND fpconform run convert/f32-e4m3/rne-sat/exhaustive)
set_tests_properties(conformance.faults.catalogue conformance.faults.right conformance.faults.large conformance.sweep
  PROPERTIES LABELS "conformance;emulated" SKIP_RETURN_CODE 77)
# The longest test starts first.
set_tests_properties(conformance.faults.catalogue PROPERTIES COST 1000 TIMEOUT 3600)
