"""Paths, atomic writes, locks and downloads, on local disks and in buckets."""
