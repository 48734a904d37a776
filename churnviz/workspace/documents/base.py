"""The base classes of stored documents, and the records that several documents share."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from churnviz.errors import DamagedRunError
from churnviz.workspace.run import Run, write_document

OMIT_IF_NONE: Any = Field(None, exclude_if=lambda value: value is None)
"""The default of a field whose key is left out of the JSON when it is None."""


class DocumentRecord(BaseModel):
    """An immutable element of a document. NaN is rejected: an unknown value is None."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def copy_with(self, **changes: Any) -> Self:
        """Unlike `model_copy`, this validates `changes`."""
        return self.model_validate(dict(self) | changes)


class Document(DocumentRecord):
    """The file `<document_name>.json` of a run. `Run.document` returns the same data untyped."""

    document_name: ClassVar[str]

    @classmethod
    def read(cls, run: Run) -> Self:
        try:
            return cls.model_validate(run.document(cls.document_name))
        except ValidationError as error:
            raise DamagedRunError(run.directory, f"{cls.document_name}.json") from error

    def write(self, staging_directory: Path) -> None:
        write_document(staging_directory, self.document_name, self.model_dump(mode="json"))


class ConfidenceInterval(DocumentRecord):
    """An estimate with its 95% confidence interval. All are None where it is undefined."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
