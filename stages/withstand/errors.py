"""The errors that users see as one message, with no traceback."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class WithstandError(Exception):
    """The run cannot go on; the message says why."""


class InputError(WithstandError, ValueError):
    """A file, setting or argument is wrong; the message names it."""


class SoundnessError(WithstandError, RuntimeError):
    """An image is both proved and broken, so no count can be trusted."""


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a script with one message and exit status 2 on an error that the user can act on."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # output holds ε, which not every locale can write
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (WithstandError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
