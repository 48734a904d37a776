"""The Streamlit dashboard: shell, authentication, widgets and one package for each page."""
