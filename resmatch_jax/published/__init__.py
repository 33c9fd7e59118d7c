"""The data and weights that ResMatching's authors published."""
