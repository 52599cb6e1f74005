fpconform_layer(reports
  SOURCES atomic_file.cpp fault_table.cpp json.cpp junit.cpp progress_bar.cpp terminal.cpp wording.cpp
  USES framework
  LIBRARIES Boost::headers nlohmann_json::nlohmann_json pugixml::pugixml)
