"""Invalid pixels, intensity statistics, registration and resampling."""
