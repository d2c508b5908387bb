"""The `lumitex` engine: the pretrained FLUX-MV-Shaded checkpoint, on diffusers' blocks.

The checkpoint's frame has Y up and the front towards +Z. Letters in shapes: L tokens per view, D their width, S pixels.
"""
