# Run by ctest, with `program` and `backends` set.
execute_process(COMMAND ${program} list --tier smoke OUTPUT_VARIABLE ids RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${program} list failed (${failed}): build it first")
endif()
string(REGEX REPLACE "/[^\n]*\n" ";" operations "${ids}")
list(REMOVE_DUPLICATES operations)
list(REMOVE_ITEM operations "")

function(add_conformance_test name)
  add_test(conformance.${backend}.${name} ${program} run ${ARGN} --backend ${backend})
  set_tests_properties(conformance.${backend}.${name} PROPERTIES
    LABELS "${labels}" SKIP_RETURN_CODE 77 ENVIRONMENT FPCONFORM_REQUIRE_TARGET=)
endfunction()

# Exit code 77 says that nothing was judged. A required target is no concern of the other backends' tests, so
# one test of its own holds all backends together to FPCONFORM_REQUIRE_TARGET.
foreach(backend IN LISTS backends)
  set(labels conformance ${backend})
  set(left_out "")
  if(backend MATCHES "-emulated$")
    list(APPEND labels emulated)
    # An emulator would take hours over all shapes on all targets, so it gets a sample of them.
    set(left_out !*/shapes)
    add_conformance_test(shapes matmul/*/shapes --shard 199/200)
  elseif(backend STREQUAL onednn)
    # It builds a kernel for each shape, which takes most of the time.
    set(left_out !*/shapes)
    add_conformance_test(shapes */shapes --shard 7/8)
  endif()
  foreach(operation IN LISTS operations)
    add_conformance_test(${operation} ${operation} ${left_out})
  endforeach()
endforeach()
if(NOT "$ENV{FPCONFORM_REQUIRE_TARGET}" STREQUAL "")
  add_test(conformance.required-targets ${program} run --backend all)
  set_tests_properties(conformance.required-targets PROPERTIES LABELS conformance)
endif()
