cmake_minimum_required(VERSION 3.22)
project(fpconform VERSION 0.1.0 LANGUAGES C CXX)

option(FPCONFORM_TESTS "Build the unit tests" ${PROJECT_IS_TOP_LEVEL})
option(FPCONFORM_WERROR "Treat warnings as errors" OFF)
option(FPCONFORM_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(FPCONFORM_ONEDNN "Build the onednn backend if oneDNN is found" ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(framework)
add_subdirectory(references)
add_subdirectory(cases)
add_subdirectory(backends)
add_subdirectory(engine)
add_subdirectory(reports)
add_subdirectory(cli)

if(FPCONFORM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
