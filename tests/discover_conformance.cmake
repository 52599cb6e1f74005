# Run by ctest, with `program` and `backends` set.
execute_process(COMMAND ${program} list OUTPUT_VARIABLE ids RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${program} list failed (${failed}): build it first")
endif()
# Each is OPERATION/*/GENERATOR.
string(REGEX REPLACE "([^/\n]+)/[^/\n]+/[^/\n]+/([^/\n]+)[^\n]*\n" "\\1/*/\\2;" generators "${ids}")
list(REMOVE_DUPLICATES generators)
list(REMOVE_ITEM generators "")
list(TRANSFORM generators REPLACE "/.*" "" OUTPUT_VARIABLE operations)
list(REMOVE_DUPLICATES operations)
list(FILTER generators EXCLUDE REGEX "/shapes$")

function(add_conformance_test name)
  add_test(conformance.${backend}.${name} ${program} run ${ARGN} --backend ${backend})
  set_tests_properties(conformance.${backend}.${name} PROPERTIES
    LABELS "${labels}" SKIP_RETURN_CODE 77 ENVIRONMENT FPCONFORM_REQUIRE_TARGET=)
endfunction()

# Exit code 77 says that nothing was judged. A required target is no concern of the other backends' tests, so
# one test of its own holds all backends together to FPCONFORM_REQUIRE_TARGET.
foreach(backend IN LISTS backends)
  set(labels conformance ${backend})
  if(backend MATCHES "-emulated$")
    list(APPEND labels emulated)
    # An emulator would take hours over all shapes on all targets, so it gets one in a hundred.
    add_conformance_test(shapes */shapes --shard 0/100)
  endif()
  foreach(operation IN LISTS operations)
    set(patterns ${operation})
    if(backend MATCHES "-emulated$")
      set(patterns ${generators})
      list(FILTER patterns INCLUDE REGEX "^${operation}/")
    endif()
    add_conformance_test(${operation} ${patterns})
  endforeach()
endforeach()
if(NOT "$ENV{FPCONFORM_REQUIRE_TARGET}" STREQUAL "")
  add_test(conformance.required-targets ${program} run --backend all)
  set_tests_properties(conformance.required-targets PROPERTIES LABELS conformance)
endif()
