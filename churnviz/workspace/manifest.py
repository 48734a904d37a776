"""A run's metadata, stored as manifest.json."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel
from pydantic_core import from_json

from churnviz.data.feed.report import FeedReport
from churnviz.data.metadata import DatasetMetadata
from churnviz.data.rule import ChurnRule
from churnviz.errors import InputError
from churnviz.software import SoftwareVersions
from churnviz.workspace.integrity import MANIFEST_NAME, compute_checksums, report_damage
from churnviz.workspace.risk_sources import EXTERNAL, FORMAT_1_MODELS, SERVED, ScoredModel

FORMAT = 2


class Manifest(BaseModel):
    format: int = FORMAT
    id: str
    created: str
    """An ISO time in UTC."""
    made_by: Literal["build", "score", "federate"]
    trained_in: str
    """The id of the run whose build trained the models."""
    trained_with: SoftwareVersions | None = None
    """The software of that build. None, like `scored_with`, if it was not recorded."""
    scored_with: SoftwareVersions | None = None
    as_of: int
    rule: ChurnRule
    about: DatasetMetadata
    seed: int
    models: list[ScoredModel] = FORMAT_1_MODELS
    hub_contacts: int | None = None
    """The segment thresholds at `as_of`; see `graph.segments`."""
    peripheral_limit: int | None = None
    peripheral_by: Literal["products", "contacts"] = "products"
    timings: dict[str, float] = {}
    """Seconds for each stage."""
    notes: list[str] = []
    """Caveats about the scores, for display."""
    feed: FeedReport = FeedReport()
    checksums: dict[str, str] = {}
    """The SHA-256 of every other file, by its path in the run. Empty in format 1."""

    @property
    def currency(self) -> str:
        """The currency of every amount, or "" if unknown."""
        return self.about.display_currency

    @property
    def selectable_models(self) -> dict[str, str]:
        """The label of each model whose risks users can select in place of the served ones."""
        return {model.name: model.label for model in self.models if model.is_selectable}

    @property
    def risk_sources(self) -> list[str]:
        """The arguments that `Run.with_risk` accepts."""
        return [SERVED, *self.selectable_models, EXTERNAL]

    def describe_source(self, source: str) -> str:
        """Return a noun phrase for a risk source other than the served model."""
        label = self.selectable_models.get(source, source)
        return "your own model" if source == EXTERNAL else f"the {label}"

    def describe_origin(self, source: str) -> str:
        """Return a suffix for the meaning of a risk that names `source`, unless it is served."""
        return "" if source == SERVED else f" (from {self.describe_source(source)})"

    def save(self, directory: Path) -> None:
        """Write the manifest with the checksums of the run's other files, so call this last."""
        manifest = self.model_copy(update={"checksums": compute_checksums(directory)})
        (directory / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=1), "utf-8")

    @classmethod
    def open(cls, directory: Path) -> Self:
        with report_damage(directory, MANIFEST_NAME) as path:
            fields = from_json(path.read_bytes())
            if fields["format"] > FORMAT:
                raise InputError(
                    f"Run {directory.name} is in format {fields['format']}, and this churnviz "
                    f"reads up to format {FORMAT}. Upgrade churnviz to open it."
                )
            return cls.model_validate(fields)
