# These tests start no program and load no backend, so that little is built between an edit and their result. From
# the engine they take only the selection of cases.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
fpconform_unit_tests(fpconform_reference_tests ${sources})
target_link_libraries(fpconform_reference_tests PRIVATE fpconform_engine fpconform_highway)
