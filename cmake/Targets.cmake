# How this project's targets are made.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(NOT CMAKE_CXX_COMPILER_LAUNCHER AND PROJECT_IS_TOP_LEVEL)
  find_program(FPCONFORM_CCACHE ccache)
  if(FPCONFORM_CCACHE)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${FPCONFORM_CCACHE})
  endif()
endif()

# A reference that the compiler may reorder or fuse is no reference.
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
if("${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}" MATCHES "-ffast-math|fp:fast|-Ofast|-funsafe-math|-ffinite-math")
  message(FATAL_ERROR "The references need IEEE arithmetic: remove ${CMAKE_MATCH_0} from the compiler flags.")
endif()
if(NOT MSVC)
  add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
endif()
if(WIN32)
  include(${CMAKE_CURRENT_LIST_DIR}/Windows.cmake)
endif()
# GCC 12 sees overlaps in std::string's own code: its bug 105329.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)
endif()
# Inside a project with no build type, unoptimized references would take many times as long.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  add_compile_options(-O2)
endif()
if(NOT WIN32)
  # Unlike RUNPATH, RPATH also serves the libraries that ours need.
  add_link_options(LINKER:--disable-new-dtags)
endif()
if(FPCONFORM_PORTABLE AND NOT WIN32)
  # Each binary gets its own copy of the runtime, so the parts that it never calls are left out.
  add_link_options(-static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL LINKER:--gc-sections)
endif()
if(FPCONFORM_WERROR)
  add_compile_options(-Werror)
endif()
if(FPCONFORM_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
  # Only clang has this check. The GPU backends call vendors' functions without their headers, and so through
  # pointers whose parameters have the right size but not the same type.
  add_compile_options($<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
endif()

# fpconform_finds_libraries_in(TARGET FOLDER): for a target that is installed. It is linked with that search path from
# the start, since the room that CMake would leave for it reads as the current directory.
function(fpconform_finds_libraries_in target folder)
  set(path $ORIGIN/${folder} ${provided_libraries})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${path}" INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
endfunction()

# fpconform_joins_folders(TARGET [APART FILE...]): compiles the target's files of each folder as one. Most of a file's
# time goes to headers and to the templates that its neighbours need too. So names must differ within a folder.
function(fpconform_joins_folders target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" APART)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${FPCONFORM_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(REMOVE_ITEM sources ${arg_APART})
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP in_${folder})
  endforeach()
endfunction()

# fpconform_optimizes(TARGET LEVEL): lowers a release build's level, for code in which little time is spent.
function(fpconform_optimizes target level)
  if(MSVC)
    return()
  elseif(FPCONFORM_SANITIZE AND level EQUAL 0)
    # Instrumented code takes much longer to optimize. The layers need it all the same, or the tests crawl.
    target_compile_options(${target} PRIVATE -O0)
  endif()
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O${level}>)
endfunction()

# fpconform_layer(NAME [USES layers...] [LIBRARIES ...] [APART FILE...] [WITHOUT folder] [LEVEL N])
# Makes a folder the library fpconform_NAME. It may include its own headers and those of the layers that it
# uses: any other include of ours stops the configuration.
function(fpconform_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LEVEL;WITHOUT" "USES;LIBRARIES;APART")
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  fpconform_check_includes(${folder} ${arg_USES})
  file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "^${arg_WITHOUT}/")
  add_library(fpconform_${name} STATIC ${sources})
  fpconform_joins_folders(fpconform_${name} APART ${arg_APART})
  if(arg_LEVEL)
    fpconform_optimizes(fpconform_${name} ${arg_LEVEL})
  endif()
  list(TRANSFORM arg_USES PREPEND fpconform_)
  target_include_directories(fpconform_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(fpconform_${name} PUBLIC ${arg_USES} PRIVATE fmt::fmt ${arg_LIBRARIES})
endfunction()

# fpconform_check_includes(FOLDER... [EXCEPT regex]): the folders that the current one may include from.
function(fpconform_check_includes)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" EXCEPT "")
  list(JOIN arg_UNPARSED_ARGUMENTS "|" allowed)
  file(GLOB_RECURSE files *.h *.cpp *.hip *.cu)
  if(arg_EXCEPT)
    list(FILTER files EXCLUDE REGEX "backends${arg_EXCEPT}")
  endif()
  foreach(file IN LISTS files)
    file(STRINGS ${file} includes REGEX "^#include \"")
    list(FILTER includes EXCLUDE REGEX "\"(fpconform|${allowed})/")
    if(includes)
      message(FATAL_ERROR "${file} reaches outside its layer (${allowed}): ${includes}")
    endif()
    file(STRINGS ${file} includes REGEX "^#include <(sys/|unistd|fcntl|dlfcn|link\\.h|poll|spawn|pthread|c?signal|malloc|windows|io\\.h)")
    if(includes AND NOT file MATCHES "/framework/platform/(posix|windows)/")
      message(FATAL_ERROR "${file} calls the operating system, as only framework/platform may: ${includes}")
    endif()
  endforeach()
endfunction()

# fpconform_module(TARGET FILE_NAME FOLDER SOURCES...): a backend that is loaded at run time. A generator
# expression keeps Visual Studio from adding a folder for each configuration.
function(fpconform_module target file_name folder)
  add_library(${target} MODULE ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE fpconform_abi)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${file_name} LIBRARY_OUTPUT_DIRECTORY $<1:${folder}>)
endfunction()

# fpconform_built_in(NAME WHY_MISSING [STAND_IN]): tells the program of a backend. WHY_MISSING is "" if it is built.
function(fpconform_built_in name why_missing)
  set_property(GLOBAL APPEND PROPERTY FPCONFORM_BACKENDS ${name})
  set_property(GLOBAL PROPERTY FPCONFORM_WHY_NO_${name} "${why_missing}")
  cmake_parse_arguments(PARSE_ARGV 2 arg STAND_IN "" "")
  string(TOLOWER ${arg_STAND_IN} stand_in)
  set_property(GLOBAL PROPERTY FPCONFORM_STAND_IN_${name} ${stand_in})
  if(why_missing)
    message(STATUS "The ${name} backend is off: ${why_missing}")
  endif()
endfunction()
