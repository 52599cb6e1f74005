fpconform_check_includes(framework references cases files operations engine diagnosis reports library)

add_library(fpconform_library SHARED input_steps.cpp library.cpp real_steps.cpp)
target_include_directories(fpconform_library PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(fpconform_library PUBLIC fpconform_abi PRIVATE fpconform_diagnosis fpconform_reports)
if(NOT WIN32)
  # Only the C interface is exported, so that no template of ours meets a user's copy of it.
  target_link_options(fpconform_library PRIVATE LINKER:--exclude-libs,ALL)
  # The threads of the pool outlive any call, so their code stays loaded.
  target_link_options(fpconform_library PRIVATE LINKER:-z,nodelete)
endif()
fpconform_optimizes(fpconform_library 1)
set_target_properties(fpconform_library PROPERTIES OUTPUT_NAME fpconform SOVERSION 1)
# Windows looks for a DLL beside the program that needs it.
if(WIN32)
  set_target_properties(fpconform_library PROPERTIES OUTPUT_NAME libfpconform PREFIX "" RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
