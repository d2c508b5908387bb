"""The built-in teapot of `burnish demo`."""
