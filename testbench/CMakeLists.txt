# The kit is one folder beside the program, in the build as in every installation.
fpconform_check_includes(testbench framework references engine)

add_library(fpconform_testbench SHARED c_interface.cpp description.cpp instructions.cpp)
fpconform_joins_folders(fpconform_testbench)
target_include_directories(fpconform_testbench PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${FPCONFORM_HOME}/testbench>)
target_link_libraries(fpconform_testbench PRIVATE fpconform_engine fmt::fmt)
target_compile_definitions(fpconform_testbench PRIVATE FPCONFORM_BUILDS_TESTBENCH)
# Without a soname, a simulator that is linked with the library's path finds it there again.
set_target_properties(fpconform_testbench PROPERTIES PREFIX lib NO_SONAME ON
  LIBRARY_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_BINARY_DIR}>)
if(WIN32)
  # Windows looks for a DLL beside the program that needs it.
  set_target_properties(fpconform_testbench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
else()
  target_link_options(fpconform_testbench PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
endif()
if(NOT WIN32 AND NOT FPCONFORM_SANITIZE)
  # A simulator often brings an older C++ runtime than the one that we are built with.
  target_link_options(fpconform_testbench PRIVATE -static-libstdc++ -static-libgcc)
endif()
configure_file(fpconform_pkg.sv . COPYONLY)
configure_file(include/fpconform/testbench.h fpconform/testbench.h COPYONLY)
set(fpconform_DPI_PACKAGE ${CMAKE_CURRENT_SOURCE_DIR}/fpconform_pkg.sv CACHE INTERNAL "As find_package gives it")
add_dependencies(fpconform fpconform_testbench)

# Within this build, CMake would link the library by a relative path, which holds in one working directory alone.
add_library(fpconform_testbench_by_name INTERFACE)
add_dependencies(fpconform_testbench_by_name fpconform_testbench)
if(WIN32)
  target_link_libraries(fpconform_testbench_by_name INTERFACE fpconform_testbench)
else()
  target_include_directories(fpconform_testbench_by_name INTERFACE include)
  target_link_directories(fpconform_testbench_by_name INTERFACE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(fpconform_testbench_by_name INTERFACE -lfpconform_testbench)
endif()
add_library(fpconform::testbench ALIAS fpconform_testbench_by_name)
set_target_properties(fpconform_testbench PROPERTIES EXPORT_NAME testbench)
