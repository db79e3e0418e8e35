"""Trained models for use elsewhere: pruned and compressed files, and videos."""
