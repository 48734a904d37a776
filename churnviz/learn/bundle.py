"""The model bundle: with the model files, everything that `score` needs to compute risks."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from churnviz.features.spec import FeatureSpec
from churnviz.learn.evaluation.calibration import CalibratedEnsemble
from churnviz.learn.models.registry import BEST_BASELINE, get_model_spec
from churnviz.workspace.integrity import report_damage, verify_files
from churnviz.workspace.manifest import Manifest
from churnviz.workspace.risk_sources import SERVED, ScoredModel


class ModelBundle(BaseModel):
    vocabulary: FeatureSpec
    origin: int
    """The start of the TGN's first step. Later scoring reuses it."""
    trained_until: int
    seeds: list[int]
    features: str
    """The name of the selected LightGBM feature set."""
    mixes: dict[str, CalibratedEnsemble]
    """For the served model, and for each of `scored_models`."""

    @property
    def models(self) -> list[str]:
        names = (name for ensemble in self.mixes.values() for name in ensemble.weights)
        return list(dict.fromkeys(names))

    @property
    def scored_models(self) -> list[ScoredModel]:
        return [
            BEST_BASELINE
            if name == BEST_BASELINE.name
            else ScoredModel(name=name, label=get_model_spec(name).label, is_selectable=True)
            for name in self.mixes
            if name != SERVED
        ]

    @property
    def explained_sources(self) -> list[str]:
        """The names of the ensembles that a run stores reasons for."""
        return [SERVED, *(model.name for model in self.scored_models if model.is_selectable)]

    def save(self, run_directory: Path) -> None:
        (run_directory / "models" / "recipe.json").write_text(self.model_dump_json(indent=1))

    @classmethod
    def open(cls, run_directory: Path) -> Self:
        """Verify the run's model files too, so that no worker process loads a damaged one."""
        verify_files(run_directory, Manifest.open(run_directory).checksums, "models/")
        with report_damage(run_directory, "models/recipe.json") as path:
            return cls.model_validate_json(path.read_bytes())


def get_model_stem(directory: Path, name: str, seed: int) -> Path:
    """Return a model's path, without suffix, in a run or scratch `directory`."""
    return directory / "models" / f"{name}-{seed}"
