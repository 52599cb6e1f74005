fpconform_layer(operations USES framework references cases files LEVEL 1)
