"""The error that commands show without a traceback."""


class TrunclabError(Exception):
    """Something the user can put right. The message names the cause and what to do."""
