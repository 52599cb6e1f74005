fpconform_layer(bringup USES framework references cases files operations engine diagnosis LEVEL 2)
