"""Columns of the packed arrays that the kernels read and write. A vector or color takes three, from the one named.

Numba compiles these values into the kernels, and its cache does not track this file: clear the cache after a change.
"""

# `Surfels.attributes`
SURFEL_POSITION = 0
SURFEL_GEOMETRIC_NORMAL = 3
SURFEL_SHADING_NORMAL = 6
SURFEL_BASE_COLOR = 9  # linear
SURFEL_METALLIC = 12
SURFEL_ROUGHNESS = 13

# `Voxels.specular_parameters`
SPECULAR_ROUGHNESS = 0
SPECULAR_F0 = 1

# `Illumination.ray_table`, which is transposed: these are rows.
RAY_DIRECTION = 0
RAY_FORWARD_RADIANCE = 3  # of the environment map, in the ray direction
RAY_BACKWARD_RADIANCE = 6  # in the opposite direction

# The output of `gather_light`. A visibility is the RGB fraction of the environment's light that is not occluded.
GATHERED_DIFFUSE_VISIBILITY = 0
GATHERED_DIFFUSE_INDIRECT = 3
GATHERED_SPECULAR_VISIBILITY = 6
GATHERED_SPECULAR_INDIRECT = 9
GATHERED_COLUMN_COUNT = 12

# `KeyLightShadowMaps.projections`: a 3 x 4 matrix from world space to texel coordinates and depth, then a texel's size.
PROJECTION_X_AXIS = 0
PROJECTION_X_OFFSET = 3
PROJECTION_Y_AXIS = 4
PROJECTION_Y_OFFSET = 7
PROJECTION_DEPTH_AXIS = 8
PROJECTION_TEXEL_SIZE = 12

# The output of `shade_points`: RGB radiance, then the fraction of the diffuse light that is not shadowed.
SHADED_VISIBILITY = 3
SHADED_COLUMN_COUNT = 4
