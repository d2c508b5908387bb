"""Fixtures, fakes and reference implementations that tests share."""
