# The program finds its backends beside itself, so both go into one folder, FPCONFORM_HOME. Libraries that are not
# the system's are copied into it too, so that nothing installed depends on the checkout.
include(CMakePackageConfigHelpers)

install(FILES testbench/fpconform_pkg.sv DESTINATION ${FPCONFORM_HOME}/testbench COMPONENT program)
install(DIRECTORY testbench/include/ DESTINATION ${FPCONFORM_HOME}/testbench COMPONENT program)

if(WIN32)
  include(${CMAKE_CURRENT_LIST_DIR}/InstallOnWindows.cmake)
  return()
endif()

install(CODE "if(POLICY CMP0207)\n  cmake_policy(SET CMP0207 NEW)\nendif()" ALL_COMPONENTS)
set(home ${FPCONFORM_HOME})
fpconform_finds_libraries_in(fpconform lib)
install(TARGETS fpconform EXPORT fpconform RUNTIME_DEPENDENCY_SET program RUNTIME DESTINATION ${home} COMPONENT program)

fpconform_finds_libraries_in(fpconform_testbench ../lib)
install(TARGETS fpconform_testbench EXPORT fpconform RUNTIME_DEPENDENCY_SET program
  LIBRARY DESTINATION ${home}/testbench COMPONENT program)

get_property(backends GLOBAL PROPERTY FPCONFORM_BACKENDS)
list(REMOVE_ITEM backends cpu)
foreach(backend IN LISTS backends)
  if(NOT TARGET fpconform_${backend})
    continue()
  endif()
  # oneDNN is large, and a bundle does without it.
  set(part program)
  if(backend STREQUAL onednn)
    set(part onednn)
    install(FILES ${PROJECT_BINARY_DIR}/backends/onednn.waivers.toml DESTINATION ${home}/backends COMPONENT onednn)
  endif()
  fpconform_finds_libraries_in(fpconform_${backend} ../lib)
  install(TARGETS fpconform_${backend} RUNTIME_DEPENDENCY_SET ${part} LIBRARY DESTINATION ${home}/backends COMPONENT ${part})
  list(APPEND parts ${part})
endforeach()

# Every machine has these. The C++ runtime is left out if it is the system's, since vendors' libraries may need a
# newer one than ours.
set(glibc "^(ld-linux.*|lib(c|m|dl|rt|pthread)\\.so.*)")
set(system "^/(usr/)?lib(64)?/")
if(FPCONFORM_PORTABLE)
  return()
endif()
list(APPEND parts program)
list(REMOVE_DUPLICATES parts)
foreach(part IN LISTS parts)
  install(RUNTIME_DEPENDENCY_SET ${part} DESTINATION ${home}/lib COMPONENT ${part}
    PRE_EXCLUDE_REGEXES ${glibc} POST_EXCLUDE_REGEXES ${system})
endforeach()
install(RUNTIME_DEPENDENCY_SET program DESTINATION ${home}/lib COMPONENT bundle EXCLUDE_FROM_ALL
  PRE_EXCLUDE_REGEXES ${glibc} POST_EXCLUDE_REGEXES "${system}.*lib(stdc\\+\\+|gcc_s)")
install(FILES LICENSE README.md CHANGELOG.md DESTINATION ${home} COMPONENT bundle EXCLUDE_FROM_ALL)
install(DIRECTORY docs DESTINATION ${home} COMPONENT bundle EXCLUDE_FROM_ALL)
if(SKBUILD)
  return()
endif()

file(RELATIVE_PATH from_bin /${CMAKE_INSTALL_BINDIR} /${home})
file(RELATIVE_PATH from_lib /${CMAKE_INSTALL_LIBDIR} /${home})
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/link)
file(CREATE_LINK ${from_bin}/fpconform ${PROJECT_BINARY_DIR}/link/fpconform SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/link/fpconform TYPE BIN)

fpconform_finds_libraries_in(fpconform_library ${from_lib}/lib)
install(TARGETS fpconform_abi fpconform_library EXPORT fpconform)
install(DIRECTORY framework/include/ library/include/ TYPE INCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/fpconform)
install(EXPORT fpconform NAMESPACE fpconform:: FILE fpconformTargets.cmake DESTINATION ${package})
write_basic_package_version_file(fpconformConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/fpconformConfig.cmake cmake/AddTests.cmake ${PROJECT_BINARY_DIR}/fpconformConfigVersion.cmake
  DESTINATION ${package})
