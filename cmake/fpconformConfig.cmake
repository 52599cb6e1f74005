# What find_package(fpconform) reads.
include(${CMAKE_CURRENT_LIST_DIR}/fpconformTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/AddTests.cmake)
get_target_property(fpconform_DPI_PACKAGE fpconform::testbench INTERFACE_INCLUDE_DIRECTORIES)
string(APPEND fpconform_DPI_PACKAGE /fpconform_pkg.sv)
