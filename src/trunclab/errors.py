"""The error that commands show without a traceback."""

NOT_A_RUN = "{} is not a run; name a folder like <out>/<cell>/seed_0"


class TrunclabError(Exception):
    """Something the user can put right. The message names the cause and what to do."""
