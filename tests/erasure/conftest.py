from tests.retention.campaigns.conftest import bank_factory  # noqa: F401
