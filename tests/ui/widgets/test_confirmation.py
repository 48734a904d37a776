"""A confirmation dialog names its target, prompts once, and is bound to the target's id."""

from streamlit.testing.v1 import AppTest

from churnviz.ui.auth import access


def render_items():
    import streamlit as st

    from churnviz.errors import InputError
    from churnviz.ui.widgets.confirmation import request_confirmation

    items = st.session_state["names"]
    first = items[0]

    def remove_item():
        if first == "locked":
            raise InputError("It is *locked*.")
        items.remove(first)

    if st.button("Remove the first"):
        request_confirmation("Remove", first, first, "It is deleted.", remove_item)


def open_dialog(*names):
    page = AppTest.from_function(render_items, default_timeout=60)
    page.session_state["names"] = list(names)
    return click_button(page.run(), "Remove the first")


def get_button_labels(page):
    return [button.label for button in page.button]


def click_button(page, label):
    [button] = [button for button in page.button if button.label == label]
    assert not button.click().run().exception
    return page


def test_confirming_acts_on_the_named_object_and_closes_the_dialog():
    page = open_dialog("a", "b")
    assert page.session_state["names"] == ["a", "b"]
    page.session_state["names"].insert(0, "added meanwhile")
    click_button(page, "Remove")
    assert page.session_state["names"] == ["added meanwhile", "b"]
    assert get_button_labels(page) == ["Remove the first"]


def test_cancelling_changes_nothing():
    page = click_button(open_dialog("a", "b"), "Cancel")
    assert page.session_state["names"] == ["a", "b"]
    assert get_button_labels(page) == ["Remove the first"]


def test_an_input_error_stays_in_the_dialog_as_text():
    page = click_button(open_dialog("locked"), "Remove")
    assert page.error[0].value == r"It is \*locked\*\."
    assert "Remove" in get_button_labels(page)


def test_a_viewer_cannot_confirm(monkeypatch):
    monkeypatch.setattr(access, "get_role", lambda: "viewer")
    assert click_button(open_dialog("a", "b"), "Remove").session_state["names"] == ["a", "b"]
