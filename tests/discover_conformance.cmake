# Run by ctest, with `program` and `backends` set.
execute_process(COMMAND ${program} list --tier smoke OUTPUT_VARIABLE ids RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${program} list failed (${failed}): build it first")
endif()
string(REGEX REPLACE "/[^\n]*\n" ";" operations "${ids}")
list(REMOVE_DUPLICATES operations)
list(REMOVE_ITEM operations "")

# Exit code 77 says that nothing was judged. A required target is no concern of the other backends' tests, so
# one test of its own holds all backends together to FPCONFORM_REQUIRE_TARGET.
foreach(backend IN LISTS backends)
  set(labels conformance ${backend})
  if(backend MATCHES "-emulated$")
    list(APPEND labels emulated)
  endif()
  foreach(operation IN LISTS operations)
    add_test(conformance.${backend}.${operation} ${program} run ${operation} --backend ${backend})
    set_tests_properties(conformance.${backend}.${operation} PROPERTIES
      LABELS "${labels}" SKIP_RETURN_CODE 77 ENVIRONMENT FPCONFORM_REQUIRE_TARGET=)
  endforeach()
endforeach()
if(NOT "$ENV{FPCONFORM_REQUIRE_TARGET}" STREQUAL "")
  add_test(conformance.required-targets ${program} run --backend all)
  set_tests_properties(conformance.required-targets PROPERTIES LABELS conformance)
endif()
