# What find_package(fpconform) reads.
include(${CMAKE_CURRENT_LIST_DIR}/fpconformTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/AddTests.cmake)
