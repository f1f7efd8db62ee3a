"""Foundations: attribute descriptors, change tracking, object graph copying, errors and limits."""
