"""Writes environment maps."""

import numpy as np
import OpenImageIO as oiio


def write_hdri(path, pixels, pixel_type=oiio.FLOAT, tiles=0):
    image = oiio.ImageBuf(np.ascontiguousarray(pixels))
    image.set_write_tiles(tiles, tiles)
    assert image.write(str(path), pixel_type)
    return path
