"""Network definitions: the pretrained encoders, and Burnish's own networks and probes on top of their features."""
