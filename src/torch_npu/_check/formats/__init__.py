"""One file for each form that the outcome of a check is written in."""
