"""The `federation` document: federated against local training. It is also the server's report."""

from typing import Literal

from churnviz.workspace.documents.base import Document, DocumentRecord


class BranchEvaluation(DocumentRecord):
    """ROC AUC on the rows of the reported period; None where too few clients churned."""

    name: str
    rows: int
    leavers: int
    federated: float | None = None
    local: float | None = None
    gain_error: float | None = None
    """The standard error of `federated` minus `local`, by a paired bootstrap over clients."""
    central: float | None = None


class FederationReport(Document):
    document_name = "federation"

    overall: BranchEvaluation
    """The branches' metrics, weighted by their row counts."""
    branches: list[BranchEvaluation]
    """In a run, only the run's own branch."""
    members: int
    dropped: list[str]
    period: Literal["test", "validation"]
    rounds: int
