"""Models page: model comparison, metrics, feature importance and fairness."""

from churnviz.ui.models.comparison import render_comparison, render_verdict
from churnviz.ui.models.fairness import render_fairness
from churnviz.ui.models.features import render_features
from churnviz.ui.models.federation import render_federation
from churnviz.ui.models.metrics import render_curves, render_metrics
from churnviz.ui.models.monitoring import render_monitoring
from churnviz.ui.models.report import render_model_report_download
from churnviz.ui.models.study import render_client_map, render_study
from churnviz.ui.shell.page import render_tabs, start_page

run = start_page("Models")
render_verdict(run)
render_federation(run)
render_model_report_download(run)

views = {
    "The ladder": render_comparison,
    "Every metric": render_metrics,
    "Gains and calibration": render_curves,
    "What it looks at": render_features,
    "Fairness": render_fairness,
    "Over time": render_monitoring,
    "Client map": render_client_map,
    "The papers' claims": render_study,
}
render_tabs(views, "models_tab", run)
