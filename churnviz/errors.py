"""Exceptions whose messages are shown to users."""

import shlex
from pathlib import Path


class InputError(ValueError):
    """Invalid user input. The message names the cause and the fix."""


class AccessDeniedError(InputError):
    """The data or the operation is outside the branches that the user is limited to."""

    def __init__(self, message: str = "This takes access to all branches.") -> None:
        super().__init__(message)


class DamagedRunError(InputError):
    """The file `file_name` of the run in `run_directory` is missing or cannot be parsed."""

    def __init__(self, run_directory: Path, file_name: str) -> None:
        super().__init__(run_directory, file_name)
        self.run_directory = run_directory
        self.run_id = run_directory.name
        self.summary = f"Run {self.run_id} is damaged: {file_name} is missing or unreadable."

    def __str__(self) -> str:
        workspace = str(self.run_directory.parent.parent)
        command = shlex.join(["churnviz", "remove", self.run_id, "--workspace", workspace])
        return f"{self.summary} Restore the file from a backup, or remove the run: {command}"


class QuarantinedRunError(InputError):
    """The run in `run_directory` is quarantined, and the operation needs an approved one."""

    def __init__(self, run_directory: Path) -> None:
        super().__init__(run_directory)
        self.run_directory = run_directory
        self.run_id = run_directory.name
        self.summary = f"Run {self.run_id} is quarantined, because its feed looks broken."

    def __str__(self) -> str:
        workspace = str(self.run_directory.parent.parent)
        command = shlex.join(["churnviz", "approve", self.run_id, "--workspace", workspace])
        return (
            f"{self.summary} It is not the default, and nothing is exported from it. Correct the "
            f"data and make a new run, or if the data is right: {command}"
        )
