"""The summary, figures and HTML report of a restoration."""
