cmake_minimum_required(VERSION 3.22)
project(my_tests CXX)
include(../find_fpconform.cmake)
find_package(GTest CONFIG REQUIRED)

add_executable(kernel_test kernel_test.cpp)
target_link_libraries(kernel_test PRIVATE fpconform::library GTest::gmock_main)

enable_testing()
add_test(NAME kernel_test COMMAND kernel_test)
