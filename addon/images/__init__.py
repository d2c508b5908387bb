"""Image datablocks, PNG files and 8-bit arrays."""
