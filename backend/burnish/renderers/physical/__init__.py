"""The `physical` renderer: a surface as Gaussians in sparse voxels, and their radiance under any environment map."""
