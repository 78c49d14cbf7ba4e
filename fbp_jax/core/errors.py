"""The one error that users are meant to see."""

from collections.abc import Iterable


class FbpError(Exception):
    """Something the user can put right. The command line prints the message, with no traceback."""


def listing(items: Iterable[object], most: int = 20) -> str:
    """Indented lines for a message, with a count in place of those past `most`."""
    lines = [f"  {item}" for item in items]
    if len(lines) > most:
        lines[most:] = [f"  ... and {len(lines) - most:,} more"]
    return "\n".join(lines)


class Stopped(KeyboardInterrupt):
    """Training saved its state and stopped, because of this signal."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal
