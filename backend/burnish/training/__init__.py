"""Training the networks of the `instant` engine: `burnish train`."""
