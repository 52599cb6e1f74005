# The scripts become one, in this order.
foreach(file IN ITEMS frame.html style.css elements.js model.js pictures.js details.js overview.js matrix.js findings.js
        results.js main.js)
  cmake_path(GET file EXTENSION extension)
  string(REPLACE . page_ variable ${extension})
  file(READ page/${file} text)
  string(APPEND ${variable} "${text}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
endforeach()
configure_file(page_parts.cpp.in page_parts.cpp @ONLY)

fpconform_layer(reports
  SOURCES
    atomic_file.cpp comparison.cpp comparison_table.cpp fault_table.cpp html.cpp journal.cpp json.cpp json_reader.cpp
    junit.cpp markdown.cpp progress_bar.cpp summary.cpp terminal.cpp wording.cpp ${CMAKE_CURRENT_BINARY_DIR}/page_parts.cpp
  USES framework
  LIBRARIES Boost::headers nlohmann_json::nlohmann_json pugixml::pugixml)
