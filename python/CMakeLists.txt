fpconform_check_includes(framework references cases files operations engine diagnosis reports backends/gpu python)

set(files extension.cpp python_kernel.cpp replays.cpp varied.cpp ${PROJECT_SOURCE_DIR}/backends/gpu/targets.cpp)
if(FPCONFORM_LIBRARY_SOURCES)
  include(${PROJECT_SOURCE_DIR}/cmake/mingw/Python.cmake)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  # Its own sources are not held to our warnings.
  get_directory_property(our_options COMPILE_OPTIONS)
  list(REMOVE_ITEM our_options -Werror -Wshadow)
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "${our_options}")
  find_package(nanobind CONFIG REQUIRED)

  nanobind_add_module(fpconform_python STABLE_ABI NB_SUPPRESS_WARNINGS ${files})
endif()
target_link_libraries(fpconform_python PRIVATE fpconform_diagnosis fpconform_reports)
if(NOT WIN32)
  # Python may have loaded an older C++ runtime than the one that we are built with.
  target_link_options(fpconform_python PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
endif()
set_target_properties(fpconform_python PROPERTIES OUTPUT_NAME _core)
fpconform_finds_libraries_in(fpconform_python native/lib)
if(SKBUILD)
  install(TARGETS fpconform_python LIBRARY DESTINATION fpconform COMPONENT program)
endif()
