"""What the commands share: the console, the progress bar and clean exits."""

import io
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from mumimo_envs.core.memory import explain_memory_errors
from mumimo_envs.errors import MumimoError


def make_console(**options: Any) -> Console:
    """A console that prints text as it is given.

    Args:
        **options: Keywords of `rich.console.Console`.
    """
    return Console(markup=False, highlight=False, emoji=False, **options)


def make_progress_bar(show: bool = True) -> Progress:
    """A progress bar on standard error, which goes away when it is done.

    Args:
        show: False hides it even on a terminal.
    """
    errors = make_console(stderr=True)
    disable = not (show and errors.is_terminal)
    return Progress(console=errors, transient=True, refresh_per_second=4, disable=disable)


def quote_command(*words: str | Path) -> str:
    """The words quoted for this platform's shell, for a user to paste.

    Args:
        *words: The program and its arguments.
    """
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join([str(word) for word in words])


def format_view_command(directory: Path) -> str:
    """The command that shows `directory`, with this installation's TensorBoard."""
    program = Path(shutil.which("tensorboard", path=Path(sys.executable).parent) or "tensorboard")
    if program.is_relative_to(Path.cwd()) and program.parent != Path.cwd():
        program = program.relative_to(Path.cwd())
    return quote_command(program, "--logdir", directory)


def run_command(command: Callable[[], None]) -> None:
    """Run a command. Bad input and failed writes end in one line on standard error.

    Args:
        command: It does the work. Its `MumimoError` or `OSError` gives exit status 2.
    """
    # Last on the path, so that `module:object` finds a user's files but they shadow nothing.
    sys.path.append(str(Path.cwd()))
    if isinstance(sys.stdout, io.TextIOWrapper):  # A code page such as cp1252 has no Greek.
        sys.stdout.reconfigure(errors="replace")
    try:
        with explain_memory_errors():
            command()
    except (MumimoError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
