"""The one error that a check's own input can cause."""


class CheckError(Exception):
    """A wrong option, setting, comment or file. The message names it, and needs no traceback."""
