"""Reference image analysis: matting, classification and camera alignment."""
