# The testbench kit takes two files, and should not carry the rest.
fpconform_layer(engine USES framework references cases files operations APART declaring.cpp settings_file.cpp
  LIBRARIES tomlplusplus::tomlplusplus LEVEL 1)
target_compile_definitions(fpconform_engine PUBLIC FPCONFORM_VERSION="${PROJECT_VERSION}")
