fpconform_check_includes(backends framework references)
fpconform_module(fpconform_model model ${PROJECT_BINARY_DIR}/backends backend.cpp)
target_link_libraries(fpconform_model PRIVATE fpconform_references)
fpconform_built_in(model "" STAND_IN)
