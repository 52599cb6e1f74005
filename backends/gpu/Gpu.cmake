# How GPU kernels are built into modules.

# fpconform_gpu_targets(PREFIX ALL EMULATED): the names in the table of targets that start with PREFIX, and
# the first name of each such row.
function(fpconform_gpu_targets prefix all emulated)
  set(table ${PROJECT_SOURCE_DIR}/backends/gpu/targets.cpp)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${table})
  file(STRINGS ${table} rows REGEX "\\.names = {\"${prefix}")
  foreach(row IN LISTS rows)
    string(REGEX MATCHALL "${prefix}[0-9a-z]+" names "${row}")
    list(GET names 0 first)
    list(APPEND every_name ${names})
    list(APPEND first_names ${first})
  endforeach()
  set(${all} ${every_name} PARENT_SCOPE)
  set(${emulated} ${first_names} PARENT_SCOPE)
endfunction()

# fpconform_flatten(FILE TEXT): the file with each of our headers in place of its first #include.
function(fpconform_flatten file result)
  set(text "#include \"${file}\"")
  while(text MATCHES "#include \"([^\"]+)\"")
    set(name ${CMAKE_MATCH_1})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${name})
    file(READ ${PROJECT_SOURCE_DIR}/${name} contents)
    string(REPLACE "#pragma once" "" contents "${contents}")
    string(FIND "${text}" "#include \"${name}\"" at)
    string(SUBSTRING "${text}" 0 ${at} before)
    string(SUBSTRING "${text}" ${at} -1 after)
    list(APPEND seen ${name})
    set(text "${before}${contents}${after}")
    foreach(header IN LISTS seen)
      string(REPLACE "#include \"${header}\"" "" text "${text}")
    endforeach()
  endwhile()
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

# fpconform_embed(TARGET FILE...): gives the target its embedded_files(), each under its file name.
function(fpconform_embed target)
  set(source "#include <vector>\n\n#include \"backends/gpu/embedded.h\"\n\n")
  foreach(file IN LISTS ARGN)
    cmake_path(GET file FILENAME name)
    string(MAKE_C_IDENTIFIER "fpconform_${name}" symbol)
    string(APPEND source
      "asm(R\"(.pushsection .rodata\n.balign 16\n${symbol}:\n.incbin \"${file}\"\n${symbol}_end:\n.byte 0\n.popsection)\");\n"
      "extern \"C\" __attribute__((visibility(\"hidden\"))) const char ${symbol}[], ${symbol}_end[];\n")
    string(APPEND rows "{\"${name}\", {${symbol}, ${symbol}_end}}, ")
  endforeach()
  string(APPEND source "\nstd::span<const fpconform::gpu::EmbeddedFile> fpconform::gpu::embedded_files() {\n"
    "  static const std::vector<EmbeddedFile> files{${rows}};\n  return files;\n}\n")
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${target}_embedded.cpp)
  file(GENERATE OUTPUT ${generated} CONTENT "${source}")
  set_source_files_properties(${generated} PROPERTIES OBJECT_DEPENDS "${ARGN}")
  target_sources(${target} PRIVATE ${generated})
endfunction()

# fpconform_emulated_kernels(LIBRARY SOURCE NAME GPU): the kernel source, built for the processor as GPU and
# listed under NAME.
function(fpconform_emulated_kernels library source name gpu)
  add_library(${library} OBJECT ${source})
  target_link_libraries(${library} PUBLIC fpconform_gpu_emulator)
  if(gpu MATCHES "^sm_([0-9]+)")
    set(macro __CUDA_ARCH__=${CMAKE_MATCH_1}0)
  else()
    set(macro __${gpu}__)
  endif()
  target_compile_definitions(${library} PRIVATE FPCONFORM_ISA=${name} ${macro})
  target_compile_options(${library} PRIVATE -Wno-unknown-pragmas -Wno-psabi $<$<CONFIG:Release>:-O2>)
endfunction()

# fpconform_emulated_backend(NAME VENDOR GPU...): from the folder's emulated_kernels.cpp.
function(fpconform_emulated_backend name vendor)
  add_library(fpconform_${vendor}_emulator OBJECT ${PROJECT_SOURCE_DIR}/backends/gpu/emulator/backend.cpp)
  target_compile_definitions(fpconform_${vendor}_emulator PRIVATE FPCONFORM_VENDOR=${vendor})
  target_link_libraries(fpconform_${vendor}_emulator PUBLIC fpconform_gpu_emulator)
  fpconform_module(fpconform_${name} ${name} ${PROJECT_BINARY_DIR}/backends)
  target_link_libraries(fpconform_${name} PRIVATE fpconform_${vendor}_emulator)
  foreach(gpu IN LISTS ARGN)
    fpconform_emulated_kernels(fpconform_emulated_${gpu} emulated_kernels.cpp ${gpu} ${gpu})
    target_link_libraries(fpconform_${name} PRIVATE fpconform_emulated_${gpu})
  endforeach()
  fpconform_built_in(${name} "" STAND_IN)
endfunction()
