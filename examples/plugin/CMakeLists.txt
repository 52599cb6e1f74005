cmake_minimum_required(VERSION 3.22)
project(my_plugin CXX)
include(../find_fpconform.cmake)

add_library(mine MODULE plugin.cpp)
target_link_libraries(mine PRIVATE fpconform::plugin)

enable_testing()
fpconform_add_test(NAME mine.conforms BACKEND mine REQUIRE_TARGETS cpu)
