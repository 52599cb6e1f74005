# Included in the example's project. Verilator writes many small files, which spend most of their time on its header.
# Its own makefiles compile them as one, and so does this.
function(join_verilated_files)
  foreach(target IN ITEMS dot4 bench)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources EXCLUDE REGEX "/verilated[a-z_]*\\.cpp$")
    set_property(SOURCE ${sources} PROPERTY COMPILE_FLAGS)
    set_property(SOURCE ${sources} PROPERTY UNITY_GROUP design)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  endforeach()
endfunction()
cmake_language(DEFER CALL join_verilated_files)
