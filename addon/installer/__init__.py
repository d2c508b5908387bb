"""Installs, repairs and uninstalls the backend."""
