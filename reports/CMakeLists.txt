# The scripts become one, in this order.
foreach(file IN ITEMS frame.html style.css elements.js model.js pictures.js details.js overview.js matrix.js findings.js
        results.js sign_off.js main.js)
  cmake_path(GET file EXTENSION extension)
  string(REPLACE . page_ variable ${extension})
  file(READ page/${file} text)
  string(APPEND ${variable} "${text}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
endforeach()
configure_file(page_parts.cpp.in page_parts.cpp @ONLY)

fpconform_layer(reports USES framework LIBRARIES Boost::headers nlohmann_json::nlohmann_json pugixml::pugixml LEVEL 1)
target_sources(fpconform_reports PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_parts.cpp)
