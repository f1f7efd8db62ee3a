"""Command-line reporting on stderr: one line per error or warning, and a notice if JIT compilation starts."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import click

from grove3d.core.errors import USER_ERRORS, Grove3DWarning, describe_error


def escape_unprintable(text: str) -> str:
    """Return `text` as one line with control characters escaped, so that file contents cannot control the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


class _CompileNotice(logging.Handler):
    was_shown = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.was_shown:
            self.was_shown = True
            click.echo("Compiling for this processor (first run only) ...", err=True)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {escape_unprintable(str(message))}", err=True)


@contextmanager
def report_to_stderr() -> Iterator[None]:
    """Print warnings and the compilation notice, and convert expected errors to ClickException."""
    logger, notice = logging.getLogger("grove3d.compile"), _CompileNotice()
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(notice)
    try:
        with warnings.catch_warnings(action="always", category=Grove3DWarning):
            warnings.showwarning = _show_warning
            yield
    except BrokenPipeError:
        raise  # click exits silently
    except USER_ERRORS as error:
        raise click.ClickException(escape_unprintable(describe_error(error))) from None
    finally:
        logger.removeHandler(notice)
        logger.setLevel(previous_level)
