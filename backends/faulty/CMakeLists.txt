fpconform_check_includes(backends framework references EXCEPT /faulty/survey/)
fpconform_module(fpconform_faulty faulty ${PROJECT_BINARY_DIR}/backends
  attention_faults.cpp backend.cpp conversion_faults.cpp elementwise_faults.cpp flag_faults.cpp kernel.cpp large_faults.cpp shape_faults.cpp
  matmul_faults.cpp quantize_faults.cpp stochastic_faults.cpp around_cpu.cpp fused_faults.cpp grouped_faults.cpp hazard_faults.cpp
  integer_faults.cpp layout_faults.cpp paged_faults.cpp weight_faults.cpp)
target_link_libraries(fpconform_faulty PRIVATE fpconform_cpu fpconform_references fmt::fmt)
fpconform_joins_folders(fpconform_faulty)
fpconform_built_in(faulty "" STAND_IN)
