"""The `metier` command."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
import threading

from metier.cli.flags import substitute_flags
from metier.errors import MetierError

_RESEND_DELAY_SECONDS = 0.05
# Imports allocate about this many containers, and almost no garbage. The default is 2,000.
_GC_ALLOCATION_THRESHOLD = 200_000


def main() -> None:
    """Run a command. An expected failure prints one message, and exits with a non-zero status."""
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)  # Otherwise the interpreter traverses every object again as it exits.
    _configure_streams()
    _install_signal_handlers()
    try:
        _run_app()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        sys.exit(141)
    except MetierError as error:
        sys.exit(f"Error: {substitute_flags(str(error))}")
    except OSError as error:
        sys.exit(f"Error: {_format_os_error(error)}")
    except MemoryError:
        sys.exit("Error: There is not enough memory. Split the input, or use a machine with more.")


def _configure_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # As under a scheduler that closes them, or pythonw.
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, a pipe or a file would otherwise use the legacy code page.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")


def _install_signal_handlers() -> None:
    """Exit on SIGTERM and SIGHUP through an exception, so that temporary files are deleted."""
    for number in signal.Signals:
        # Under nohup, SIGHUP stays ignored.
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.unraisablehook = _resend_discarded_signal


def _resend_discarded_signal(unraisable: sys.UnraisableHookArgs) -> None:
    """Send a signal again if Python discarded its exception, as it does within a weakref callback."""
    error = unraisable.exc_value
    if isinstance(error, KeyboardInterrupt):
        number = int(signal.SIGINT)
    elif isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > 128:
        number = error.code - 128
    else:
        sys.__unraisablehook__(unraisable)
        return
    # After a delay, because an exception within this hook would be discarded too.
    threading.Timer(_RESEND_DELAY_SECONDS, signal.raise_signal, [number]).start()


def _format_os_error(error: OSError) -> str:
    cause = error.strerror or error
    if error.filename:
        return f"{error.filename}: {cause}."
    if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{cause}."
    from tempfile import gettempdir

    return f"{cause}, for standard output or a temporary file in {gettempdir()}. TMPDIR sets that directory."


def _run_app() -> None:
    from metier.cli.app import app

    try:
        app(windows_expand_args=False)  # A title such as "*Nurse*" is not a glob pattern.
    except SystemExit as exit_error:
        if isinstance(exit_error.__context__, BrokenPipeError):  # Typer would exit with status 1.
            raise exit_error.__context__ from None
        raise
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            # The pipe is closed, or the disk is full. Python's own flush at exit would fail too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise
