"""Reading the tileable textures that random materials are made from."""

import numpy as np
import pytest
from PIL import Image

from burnish.training.channels import TEXTURE_SLOPES
from burnish.training.data.tileable_textures import read_tileable_textures


@pytest.mark.parametrize("green_sign", [1, -1])
def test_slopes_are_independent_of_normal_map_convention(tmp_path, green_sign):
    y, x = np.indices((512, 512)) * 8 * np.pi / 512
    slopes = 0.3 * np.stack([np.cos(x) * np.sin(y), np.sin(x) * np.cos(y)], -1)
    normals = np.dstack([-slopes[..., 0], green_sign * slopes[..., 1], np.ones((512, 512))])
    (tmp_path / "bumps").mkdir()
    Image.new("RGB", (8, 8), "gray").save(tmp_path / "bumps/basecolor.png")
    Image.fromarray((127.5 * (normals + 1)).round().astype(np.uint8)).save(tmp_path / "bumps/normal.png")
    np.testing.assert_allclose(read_tileable_textures(tmp_path)[0].pixels[..., TEXTURE_SLOPES], slopes, atol=0.02)
