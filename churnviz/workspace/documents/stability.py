"""The `stability` document: how each feature has shifted since the models' training periods."""

from pydantic import Field

from churnviz.workspace.documents.base import Document, DocumentRecord


class FeatureShift(DocumentRecord):
    name: str
    stability: float
    """The population stability index."""
    before: float | None
    """The mean in the reference periods. None if every value is missing."""
    now: float | None
    edges: list[float] = Field(default_factory=list)
    shares: list[float] = Field(default_factory=list)
    """The reference distribution, which a later `score` compares its values with."""


class FeatureStability(Document):
    document_name = "stability"

    reference_cutoffs: list[int]
    features: list[FeatureShift]
