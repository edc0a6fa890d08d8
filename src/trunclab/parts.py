"""The interface of 0.2, whose plug-ins are pointed to their upgrade step."""

from trunclab.errors import UPGRADE

raise ImportError(f"trunclab.parts is gone. {UPGRADE}")
