fpconform_layer(files USES framework references LIBRARIES nlohmann_json::nlohmann_json LEVEL 2)
