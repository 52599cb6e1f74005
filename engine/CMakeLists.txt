fpconform_layer(engine
  SOURCES
    backends.cpp case_files.cpp causes.cpp causes_in_attention.cpp causes_in_inputs.cpp causes_in_outputs.cpp
    causes_in_weights.cpp diagnosis.cpp embedding.cpp
    fault_survey.cpp gate.cpp probe.cpp probe_sums.cpp shrink.cpp usual_methods.cpp operations.cpp run.cpp run_case.cpp selection.cpp settings_file.cpp
    merge.cpp pictures.cpp room.cpp shards.cpp trial.cpp verify.cpp waiver_file.cpp waivers.cpp
  USES framework references cases files
  LIBRARIES tomlplusplus::tomlplusplus)
target_compile_definitions(fpconform_engine PUBLIC FPCONFORM_VERSION="${PROJECT_VERSION}")
