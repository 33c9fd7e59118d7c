"""Objectives and samplers of the network that restores axial sections."""
