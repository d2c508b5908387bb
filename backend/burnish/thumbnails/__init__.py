"""Quick renders, and labeled image grids."""
