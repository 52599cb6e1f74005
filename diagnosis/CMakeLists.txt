fpconform_layer(diagnosis USES framework references cases files operations engine LEVEL 2)
