# `fpconform faults`, which runs the suite on the kernels of the folder above. It is linked into the program, and
# reaches them as it would any backend.
fpconform_layer(survey USES framework cases operations engine diagnosis LEVEL 2)
