"""The controls that answer a `Question` from a check of the data, and that remove an answer."""

from typing import Any

import streamlit as st

from churnviz.data.question import Question, list_answers
from churnviz.errors import InputError
from churnviz.ui.auth.access import check_editor, is_editor
from churnviz.ui.widgets.markdown import escape_markdown
from churnviz.workspace.datasets import WorkspaceDataset


def render_question(data: WorkspaceDataset, question: Question, key: str) -> None:
    """Render the choices, and save the selected one in the settings of `data`."""
    with st.card("These files can be read in more than one way", icon=":material/help:"):
        st.markdown(escape_markdown(question.cause))
        if not check_editor("answer"):
            return
        label = st.radio(
            "Which is right?", list(question.choices), None, format_func=escape_markdown, key=key
        )
        numbers: list[float | None] = []

        def fill_numbers(name: str, value: Any) -> Any:
            if isinstance(value, dict):
                return {child: fill_numbers(child, item) for child, item in value.items()}
            if value is None:
                value = st.number_input(
                    escape_markdown(name), 0.0, value=None, step=1e-6, format="%g",
                    key=f"{key}:{name}", width=160,
                )  # fmt: skip
                numbers.append(value)
            return value

        with st.container(horizontal=True):
            patch = fill_numbers("", question.choices[label] if label else {})
        is_complete = label is not None and all(numbers)
        if st.button(
            "Save and check again", f"{key}:save", type="primary", disabled=not is_complete
        ):
            try:
                data.save_settings(question.apply_patch(data.read_settings(), patch))
            except InputError as error:
                st.error(escape_markdown(str(error)))
            else:
                st.rerun()


def render_answers(data: WorkspaceDataset) -> None:
    if not (is_editor() and (answers := list_answers(data.read_settings()))):
        return
    with st.expander("Saved answers", icon=":material/rule:"):
        st.caption("Remove one to change it. If the files still need it, you are asked again.")
        for text, settings in answers.items():
            with st.container(horizontal=True, vertical_alignment="center"):
                st.code(text, "toml", wrap_lines=True)
                if st.button("Remove", f"remove_answer:{data.key}:{text}"):
                    if settings.file_order is None:  # The lists of files are not in any order.
                        settings = settings.model_copy(update={"file_order": []})
                    data.save_settings(settings)
                    st.rerun()
