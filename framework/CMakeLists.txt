add_library(fpconform_abi INTERFACE)
target_include_directories(fpconform_abi INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(fpconform_abi INTERFACE cxx_std_20)

# Apart from the rest, since backends may use it.
file(GLOB platform_sources CONFIGURE_DEPENDS platform/*.cpp)
add_library(fpconform_platform STATIC ${platform_sources})
fpconform_joins_folders(fpconform_platform)
fpconform_optimizes(fpconform_platform 1)
target_include_directories(fpconform_platform PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fpconform_platform PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_library(fpconform_exit_hooks OBJECT platform/program/exit_hooks.cpp)
target_link_libraries(fpconform_exit_hooks PUBLIC fpconform_platform)

fpconform_layer(framework WITHOUT platform LIBRARIES nlohmann_json::nlohmann_json Threads::Threads LEVEL 2)
target_include_directories(fpconform_framework SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(fpconform_framework PUBLIC fpconform_abi fpconform_platform)
