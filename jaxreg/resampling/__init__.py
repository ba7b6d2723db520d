"""Resampling schemes, and refits of their replicates in batches on one device or many."""
