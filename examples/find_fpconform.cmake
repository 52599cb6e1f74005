# Either way gives fpconform::plugin, fpconform::library, fpconform::testbench, fpconform::program and fpconform_add_test.
if(FPCONFORM_GIT)
  include(FetchContent)
  FetchContent_Declare(fpconform GIT_REPOSITORY ${FPCONFORM_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(fpconform)
else()
  find_package(fpconform REQUIRED)
endif()
