"""Channel layouts of the packed tensors of the training data."""

from burnish.models.height import PLANE_COUNT

# Every material layout below begins with these five channels.
PBR = slice(0, 5)
COLOR = slice(0, 3)
METALLIC = 3
ROUGHNESS = 4
METALLIC_ROUGHNESS = slice(3, 5)

# A tileable texture. Its color is a logarithm: log(linear + LOG_COLOR_OFFSET).
TEXTURE_CHANNEL_COUNT = 7
TEXTURE_SLOPES = slice(5, 7)  # of the height, along x and y
LOG_COLOR_OFFSET = 0.002

# The output of a material function. Its color is linear.
MATERIAL_TEXT = 5
MATERIAL_NORMAL = slice(6, 9)  # the perturbed normal, in world space

# The ground truth of a rendered image. Its color is linear. Stored pixels lack the slopes.
TRUTH_CHANNEL_COUNT = 9
TRUTH_GLASS = 5
TRUTH_TEXT = 6
TRUTH_SLOPES = slice(7, 9)

# Linear RGB radiance of the actual material, of a white diffuse one, and of white metal.
SHADING_ACTUAL = slice(0, 3)
SHADING_WHITE_DIFFUSE = slice(3, 6)

# A stored crop: the height network's input planes, then its coordinates and its ground truth.
CROP_PLANES = slice(0, PLANE_COUNT)
CROP_IMAGE_COORDS = slice(9, 11)  # the true log base color follows
CROP_TEXT = 14
CROP_SLOPES = slice(15, 17)
