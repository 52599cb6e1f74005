fpconform_layer(engine USES framework references cases files operations LIBRARIES tomlplusplus::tomlplusplus LEVEL 1)
target_compile_definitions(fpconform_engine PUBLIC FPCONFORM_VERSION="${PROJECT_VERSION}")
