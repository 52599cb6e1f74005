fpconform_check_includes(cli framework engine reports backends/cpu)

get_property(backends GLOBAL PROPERTY FPCONFORM_BACKENDS)
foreach(backend IN LISTS backends)
  get_property(why_missing GLOBAL PROPERTY FPCONFORM_WHY_NO_${backend})
  string(APPEND FPCONFORM_BUILT_INS "{\"${backend}\", \"${why_missing}\"}, ")
endforeach()
configure_file(built_ins.h.in generated/cli/built_ins.h @ONLY)

add_executable(fpconform arguments.cpp main.cpp)
target_include_directories(fpconform PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(fpconform PRIVATE
  fpconform_engine fpconform_reports fpconform_cpu Boost::filesystem CLI11::CLI11 fmt::fmt)
set_target_properties(fpconform PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
foreach(backend IN LISTS backends)
  if(TARGET fpconform_${backend})
    add_dependencies(fpconform fpconform_${backend})
  endif()
endforeach()
