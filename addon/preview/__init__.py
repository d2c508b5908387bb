"""The preview of relit Gaussians in the viewport."""
