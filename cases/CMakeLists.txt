fpconform_layer(cases USES framework references LEVEL 2)
