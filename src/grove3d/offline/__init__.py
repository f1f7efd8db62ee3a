"""Offline rendering of models to image, ground-truth and video files, singly or in batches on any executor."""
