add_library(fpconform_abi INTERFACE)
target_include_directories(fpconform_abi INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(fpconform_abi INTERFACE cxx_std_20)

fpconform_layer(framework
  SOURCES
    accumulator.cpp child_process.cpp declaration.cpp digest.cpp format.cpp free_memory.cpp in_process_executor.cpp limits.cpp module.cpp platform.cpp
    problem.cpp setup.cpp staging.cpp tensor.cpp text.cpp verdict.cpp worker_executor.cpp worker_main.cpp worker_protocol.cpp
  LIBRARIES fpconform_boost nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS} $<$<PLATFORM_ID:Linux>:rt>)
target_link_libraries(fpconform_framework PUBLIC fpconform_abi)
