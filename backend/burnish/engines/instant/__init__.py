"""The `instant` engine: alignment, de-lighting, material prediction and completion with the bundled networks."""
