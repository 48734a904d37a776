"""Posts a refresh's summary to the operator's webhook."""

import json
import os
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException

from churnviz.errors import InputError

WEBHOOK_VARIABLE = "CHURNVIZ_WEBHOOK_URL"
TIMEOUT_SECONDS = 30


class WebhookError(RuntimeError):
    """The summary was not delivered. The message omits the URL, which is a secret."""


def get_webhook_url() -> str | None:
    url = os.environ.get(WEBHOOK_VARIABLE)
    if url and not url.startswith(("https://", "http://")):
        raise InputError(f"{WEBHOOK_VARIABLE} must start with https:// or http://.")
    return url or None


def post_summary(url: str, summary: Mapping[str, object]) -> None:
    # Without a redirect handler, a redirect is an error instead of a GET that drops the body.
    opener = urllib.request.build_opener(_NoRedirectHandler)
    try:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(url, json.dumps(summary).encode(), headers)
        opener.open(request, timeout=TIMEOUT_SECONDS).close()
    except (OSError, HTTPException, ValueError) as error:
        cause = f"status {code}" if (code := getattr(error, "code", None)) else type(error).__name__
        raise WebhookError(f"The summary was not sent to {WEBHOOK_VARIABLE}: {cause}.") from None


class _NoRedirectHandler(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: object, **keywords: object) -> None:
        return None
