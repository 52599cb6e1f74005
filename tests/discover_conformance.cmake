# Run by ctest, with `program`, `unit_tests`, `backends`, `results` and `wanted_length` set. The SHORT tests run for every commit. The
# LONG ones have all that those leave out of the standard tier, and the faults that need large cases.
file(MAKE_DIRECTORY ${results})

function(ask_program answer)
  execute_process(COMMAND ${program} ${ARGN} OUTPUT_VARIABLE output RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "${program} ${ARGN} failed (${failed}): build it first")
  endif()
  set(${answer} "${output}" PARENT_SCOPE)
endfunction()

# add_program_test(LENGTH NAME ARG...): takes its properties from `labels`, `environment` and `properties`. Exit code
# 77 says that nothing was judged.
function(add_program_test length name)
  if(length STREQUAL wanted_length)
    add_test(conformance.${name} ${program} ${ARGN})
    set_tests_properties(conformance.${name} PROPERTIES LABELS "conformance;${labels}" SKIP_RETURN_CODE 77
      ENVIRONMENT "FPCONFORM_REQUIRE_TARGET=;${environment}" TIMEOUT 3600 ${properties})
  endif()
endfunction()

# add_run(LENGTH NAME ARG...): runs on `backend`, and leaves its report in `results`.
function(add_run length name)
  add_program_test(${length} ${backend}.${name} run ${ARGN} --backend ${backend} --json ${results}/${backend}.${name}.json)
endfunction()

# add_long_run(NAME COUNT PATTERN...): cuts the run into shards, which the slices of CI can share.
function(add_long_run name count)
  math(EXPR last "${count} - 1")
  foreach(shard RANGE ${last})
    add_run(LONG ${name}-${shard} ${ARGN} --shard ${shard}/${count})
  endforeach()
endfunction()

ask_program(ids list --tier smoke)
string(REGEX REPLACE "/[^\n]*\n" ";" operations "${ids}")
list(REMOVE_DUPLICATES operations)
list(REMOVE_ITEM operations "")

# The hazards that change values or memory. Those of size are among the `shapes`.
set(hazards */range-* */precision-* */equality-* */poison-* */memory-* */history-*)
list(TRANSFORM hazards PREPEND ! OUTPUT_VARIABLE no_hazards)

foreach(backend IN LISTS backends)
  set(labels ${backend})
  set(environment "")
  set(left_out "")
  set(whole_operations ${operations})
  if(backend MATCHES "-emulated$")
    list(APPEND labels emulated)
    list(REMOVE_ITEM whole_operations matmul)
    set(left_out !*/shapes ${no_hazards})
    add_run(SHORT matmul-smoke matmul --tier smoke)
    add_long_run(matmul 16 matmul ${left_out})
    add_long_run(shapes 16 */shapes ${hazards})
  elseif(backend STREQUAL cuda-host)
    # It declines all else, but only once the inputs are made.
    set(whole_operations convert)
  elseif(backend STREQUAL onednn)
    # With one thread, its results do not depend on the machine's cores, and it takes less processor time.
    # Its integer and 16-bit kernels differ by instruction set, and the waivers are those of AVX2.
    set(environment OMP_NUM_THREADS=1 ONEDNN_MAX_CPU_ISA=AVX2)
    set(serving matmul/i* matmul/u* matmul/*f16-i* matmul/*f16-u* matmul/*f16-e* matmul/*f16-*f16-*/unscaled
      grouped-matmul quantize dequantize)
    list(REMOVE_ITEM whole_operations grouped-matmul quantize dequantize)
    # It builds a kernel for each shape, which takes most of the time.
    add_run(SHORT serving ${serving} !*/shapes ${no_hazards} !*/extremes/*x4224)
    add_long_run(serving 8 ${serving})
    set(environment OMP_NUM_THREADS=1)
    list(TRANSFORM serving PREPEND ! OUTPUT_VARIABLE left_out)
    add_long_run(shapes 8 */shapes ${hazards} ${left_out})
    list(APPEND left_out !*/shapes ${no_hazards})
  endif()
  foreach(operation IN LISTS whole_operations)
    add_run(SHORT ${operation} ${operation} ${left_out})
  endforeach()
endforeach()

set(labels emulated)
set(environment "")
set(record ${CMAKE_CURRENT_LIST_DIR}/fault_record.toml)
file(STRINGS ${record} large_faults REGEX "^[a-z].*\"full\"")
list(TRANSFORM large_faults REPLACE " =.*" "")
list(TRANSFORM large_faults PREPEND ! OUTPUT_VARIABLE left_out)
# These tests are the longest, so they start first.
set(properties COST 1000)
add_program_test(SHORT faults.planted faults !right-* ${left_out} --expect ${record})
add_program_test(SHORT faults.right faults right-* --tier smoke --seed 2)
add_program_test(SHORT sweep run convert/f32-e4m3/rne-sat/exhaustive)
# A large case takes up to 13 GiB.
set(properties COST 1000 RESOURCE_LOCK memory)
foreach(fault IN LISTS large_faults)
  add_program_test(LONG faults.${fault} faults ${fault} --tier full --expect ${record})
endforeach()
set(properties "")
if(wanted_length STREQUAL LONG)
  ask_program(catalogue devices --backend faulty)
  string(REGEX MATCHALL "faulty:right-[a-z0-9-]+" right_kernels "${catalogue}")
  list(TRANSFORM right_kernels REPLACE "^faulty:" "")
  list(REMOVE_DUPLICATES right_kernels)
  if(NOT right_kernels)
    message(FATAL_ERROR "${program} devices lists no right kernel of the faulty backend")
  endif()
  foreach(kernel IN LISTS right_kernels)
    add_program_test(LONG faults.${kernel} faults ${kernel})
  endforeach()
  # Every commit tries the first of the seeded units, and these try the next 24.
  foreach(first RANGE 1 22 3)
    add_test(units.from-${first} ${unit_tests} --gtest_filter=SeededUnits.*)
    set_tests_properties(units.from-${first} PROPERTIES ENVIRONMENT FPCONFORM_UNITS=${first},3 TIMEOUT 3600)
  endforeach()
endif()

# A required target is no concern of each backend's tests, so one test holds all backends together to it.
if(wanted_length STREQUAL SHORT AND NOT "$ENV{FPCONFORM_REQUIRE_TARGET}" STREQUAL "")
  add_test(conformance.required-targets ${program} run --backend all)
  set_tests_properties(conformance.required-targets PROPERTIES LABELS conformance)
endif()
