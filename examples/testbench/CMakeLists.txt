cmake_minimum_required(VERSION 3.22...3.27)
project(my_unit CXX)
include(../find_fpconform.cmake)
find_package(verilator REQUIRED HINTS $ENV{VERILATOR_ROOT})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
option(PLANT_BUG "Lose the sticky bit of alignment" OFF)
set(options -Wall)
if(PLANT_BUG)
  list(APPEND options -DPLANT_BUG)
endif()
set(unit ${CMAKE_CURRENT_SOURCE_DIR}/dot4.toml)
enable_testing()

# fpconform drives the design, with cases that aim at its corners.
add_library(dot4 MODULE plugin.cpp)
verilate(dot4 SOURCES dot4.sv VERILATOR_ARGS ${options})
target_link_libraries(dot4 PRIVATE fpconform::plugin)
fpconform_add_test(NAME dot4.conforms BACKEND dot4 CASES matmul/e5m2-e5m2-f16/unscaled/step-* REQUIRE_TARGETS dot4:emulated
  ARGS --bit-exact --declare ${unit})

# Your testbench drives the design, and fpconform judges each result.
add_executable(bench)
verilate(bench SOURCES ${fpconform_DPI_PACKAGE} dot4.sv bench.sv TOP_MODULE bench PREFIX Vbench
  VERILATOR_ARGS --main --timing ${options})
target_link_libraries(bench PRIVATE fpconform::testbench)
add_test(NAME dot4.bench COMMAND bench +unit=${unit})
