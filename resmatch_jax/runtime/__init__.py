"""Devices, hosts, threads, compilation and signals."""
