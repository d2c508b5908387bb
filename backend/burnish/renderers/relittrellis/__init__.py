"""The `relittrellis` renderer: the pretrained NeAR checkpoint, in plain torch.

Attribute names follow the checkpoint's keys. Its model frame has Z up, with the object in [-0.5, 0.5]^3.
Letters in shapes: N voxels, K Gaussians per voxel, C channels, M image or light tokens.
"""
