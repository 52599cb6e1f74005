# A backend sees the C interface and nothing else of ours, so it cannot share arithmetic with a reference.
fpconform_check_includes(backends)

# The first is the default, and is linked into the program.
add_subdirectory(cpu)
add_subdirectory(onednn)
add_subdirectory(gpu)
add_subdirectory(hip)
add_subdirectory(cuda)
