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

# The catalogue in short. `fpconform faults` is the whole of it.
add_test(NAME conformance.faults.sample COMMAND fpconform faults through-f16 *sign-extended* *fnuz* k-tail* *never-promote*
  probabilities-* normalized-before-cast noise-too-low noise-carry-lost seed-ignored nibbles-swapped nf4-entry-mistyped)
add_test(NAME conformance.faults.right COMMAND fpconform faults right-* --tier smoke --seed 2)
add_test(NAME conformance.faults.large COMMAND fpconform faults one-tile-repeated late-items-swapped one-k-block-dropped
  operand-offset-in-32-bits --tier full)
add_test(NAME conformance.sweep COMMAND fpconform run convert/f32-e4m3/rne-sat/exhaustive)
set_tests_properties(conformance.faults.sample conformance.faults.right conformance.faults.large conformance.sweep
  PROPERTIES LABELS "conformance;emulated" SKIP_RETURN_CODE 77)
