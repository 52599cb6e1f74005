fpconform_check_includes(framework engine reports)

add_library(fpconform_library SHARED library.cpp)
target_include_directories(fpconform_library PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(fpconform_library PUBLIC fpconform_abi PRIVATE fpconform_engine fpconform_reports)
# Only the C interface is exported, so that no template of ours meets a user's copy of it.
target_link_options(fpconform_library PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(fpconform_library PROPERTIES OUTPUT_NAME fpconform SOVERSION 1)
