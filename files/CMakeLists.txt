fpconform_layer(files
  SOURCES dump.cpp dump_reader.cpp format_names.cpp hex.cpp interpret.cpp interpret_attention.cpp safetensors.cpp scale_shapes.cpp
  USES framework references
  LIBRARIES nlohmann_json::nlohmann_json)
