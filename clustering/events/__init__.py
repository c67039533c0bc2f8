"""Clustering records into events."""
