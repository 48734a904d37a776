"""Renders a page with AppTest, and records its texts, downloads and components."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
import streamlit as st
from streamlit.testing.v1 import AppTest

PAGES = Path(__file__).parents[2] / "pages"
UNITS = {"": 1, "%": 0.01, "k": 1e3, "M": 1e6}


@dataclass
class RenderedPage:
    text: str
    headline: str
    tiles: dict
    """By label: the value, and the note below it."""
    downloads: dict
    """By file name: the callable that a click runs."""
    components: dict
    """By key: the data of each client table, network and figure."""
    app: AppTest

    def download_file(self, pattern):
        [name] = [name for name in self.downloads if re.fullmatch(pattern, name)]
        return self.downloads[name]()

    def download_table(self, stem):
        content = io.BytesIO(self.download_file(f"{stem}.*csv"))
        return pd.read_csv(content, dtype={"client_id": str})

    def download_ids(self, stem):
        return self.download_table(stem)["client_id"].tolist()

    def get_table_texts(self, key):
        columns = self.components[f"clients:{key}"]["columns"]
        return {column["title"]: column["texts"] for column in columns}

    def get_statuses(self, key):
        texts = self.get_table_texts(key)
        return dict(zip(texts["Client"], texts["Contact status"], strict=True))


def render_page(run, name, state=None, **query):
    downloads, components = {}, {}

    def record_download(label, data, file_name, **options):
        downloads[file_name] = data

    def register_component(*arguments, **options):
        return lambda data, key, **options: components.update({key: data})

    def record_card(title=None, **options):
        card_texts.extend([title or "", options.get("caption") or ""])
        return create_card(title, **options)

    card_texts, create_card = [], st.card
    page = AppTest.from_file(str(PAGES / f"{name}.py"), default_timeout=120)
    for key, value in {"current_run": run, **(state or {})}.items():
        page.session_state[key] = value
    page.query_params.update(query)
    with (
        patch.object(st, "download_button", record_download),
        patch.object(st, "card", record_card),
        patch.object(st.components.v2, "component", register_component),
    ):
        page.run()
    assert not page.exception
    texts = [element.value for element in [*page.markdown, *page.caption, *page.warning]]
    headline = _unescape(page.subheader[0].value) if page.subheader else ""
    tiles = {
        _unescape(tile.label): (_unescape(tile.value), _unescape(tile.proto.delta_description))
        for tile in page.metric
    }
    text = "\n".join([*texts, *card_texts])
    return RenderedPage(text, headline, tiles, downloads, components, page)


def assert_displays(text, *expected):
    """Assert that the first numbers in `text` are `expected`, rounded to the digits displayed."""
    numbers = re.findall(
        r"(-?\d[\d,]*(?:\.(\d+))?)([%kM]?)", text.replace("−", "-").replace("€", "")
    )
    assert len(numbers) >= len(expected), text
    for (digits, decimals, unit), value in zip(numbers, expected, strict=False):
        displayed = pytest.approx(float(digits.replace(",", "")), abs=0.501 / 10 ** len(decimals))
        assert value / UNITS[unit] == displayed, text


def assert_tile(page, label, *expected):
    """Assert the numbers in the value, then the note, of the one tile that matches `label`."""
    [texts] = [texts for name, texts in page.tiles.items() if re.search(label, name)]
    assert_displays(" ".join(texts), *expected)


def _unescape(markdown):
    return markdown.replace("\\", "").replace("\u2060", "")
