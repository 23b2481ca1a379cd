"""The machinery that turns a declaration into an operator."""
