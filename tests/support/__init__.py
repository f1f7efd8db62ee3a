"""Helpers and file builders that the tests share."""
