# A backend sees the C interface and the calls to the system, so it cannot share arithmetic with a reference.
# Only model and faulty, which test no product, may use the references.
fpconform_check_includes(backends framework/platform EXCEPT "/(model|faulty)/")

# The first is the default, and is linked into the program.
add_subdirectory(cpu)
add_subdirectory(onednn)
if(FPCONFORM_GPU)
  add_subdirectory(gpu)
  add_subdirectory(hip)
  add_subdirectory(cuda)
else()
  foreach(name IN ITEMS hip cuda)
    fpconform_built_in(${name} "it was left out of this build: configure with -DFPCONFORM_GPU=ON")
  endforeach()
endif()
add_subdirectory(model)
add_subdirectory(faulty)
