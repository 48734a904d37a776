"""The past campaign of the simulated bank that the fixtures build."""

from churnviz import open_run
from churnviz.retention.campaigns import records
from churnviz.retention.campaigns.import_files import import_campaign_file

CAMPAIGN_NAME = "Summer outreach (simulated)"


def add_demo_campaign(workspace, data_directory):
    """Import `past_campaign.csv` against the workspace's default run, unless already imported."""
    campaigns = records.list_campaigns(workspace, include_withdrawn=True)
    if all(campaign.name != CAMPAIGN_NAME for campaign in campaigns):
        file = data_directory / "past_campaign.csv"
        import_campaign_file(open_run(workspace), CAMPAIGN_NAME, file, actor="the demo")
