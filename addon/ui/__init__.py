"""The user interface: properties, panels and thin operators."""
