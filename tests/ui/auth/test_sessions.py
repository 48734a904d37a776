import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import streamlit as st
from starlette.datastructures import Headers
from streamlit.testing.v1 import AppTest

from churnviz.errors import InputError
from churnviz.ui.auth import access, oidc
from churnviz.ui.auth.origins import is_cross_origin
from churnviz.ui.auth.settings import SignInSettings, parse_sign_in
from churnviz.workspace import actor
from churnviz.workspace.audit import record_event
from churnviz.workspace.audit_log import read_audit_entries

ROOT = Path(__file__).parents[3]
HOUR = 3_600
ACCESS = {"editors": ["ana@bank.example"]}
SHARED = {"redirect_uri": "http://127.0.0.1/oauth2callback", "cookie_secret": "x" * 32}
PROVIDER = {"client_id": "a", "client_secret": "b", "server_metadata_url": "http://127.0.0.1/c"}


def build_identity(age_hours=0, lifetime_hours=1, **claims):
    issued_at = time.time() - age_hours * HOUR
    times = {"iat": issued_at, "exp": issued_at + lifetime_hours * HOUR}
    return {"is_logged_in": True, "email": "ana@bank.example", **times, **claims}


@pytest.mark.parametrize(
    ("options", "age_hours", "lifetime_hours", "is_accepted"),
    [
        ({}, 0.9, 1, True),
        ({}, 1.1, 1, False),
        ({}, 29 * 24, 1, False),
        ({}, 7.9, 24, True),
        ({}, 8.1, 24, False),
        ({"max_session_hours": 0.5}, 0.6, 1, False),
        ({"enforce_token_expiry": False}, 7.9, 0.1, True),
        ({"enforce_token_expiry": False}, 8.1, 0.1, False),
    ],
)
def test_a_session_ends_at_the_token_expiry_or_the_maximum_age(
    options, age_hours, lifetime_hours, is_accepted
):
    identity = build_identity(age_hours, lifetime_hours)
    assert bool(SignInSettings(**ACCESS, **options).get_user_name(identity)) == is_accepted


def test_an_identity_without_times_is_refused():
    assert SignInSettings(**ACCESS).get_user_name(build_identity(iat=None, exp="never")) is None


def test_a_provider_identifies_only_users_of_its_domains():
    sign_in = SignInSettings(**ACCESS, domains={"partner": ["Partner.example"]})
    assert sign_in.get_user_name(build_identity(provider="entra")) == "ana@bank.example"
    assert sign_in.get_user_name(build_identity(provider="partner")) is None
    assert sign_in.get_user_name(build_identity(provider="partner", email="bo@partner.example"))


@pytest.mark.parametrize(
    ("auth", "expected_names"),
    [
        (PROVIDER | {"client_kwargs": {"prompt": "login"}}, ["default"]),
        ({"entra": PROVIDER, "logout_params": {}}, ["entra"]),
        (PROVIDER | {"entra": PROVIDER, "okta": PROVIDER}, ["default", "entra", "okta"]),
    ],
)
def test_named_providers_are_accepted(auth, expected_names):
    assert parse_sign_in({"access": ACCESS, "auth": SHARED | auth})
    assert list(oidc.get_providers(SHARED | auth)) == expected_names


@pytest.mark.parametrize(
    ("options", "auth", "expected_message"),
    [
        ({}, {"entra": {"client_id": "a"}}, "server_metadata_url under [auth.entra]"),
        ({}, {"my_idp": PROVIDER}, "[auth.my_idp]: a provider's name"),
        ({"domains": {"okta": ["a.example"]}}, {"entra": PROVIDER}, "no provider 'okta'"),
        *(
            ({"max_session_hours": hours}, PROVIDER, "access.max_session_hours")
            for hours in (0, 721, float("nan"))
        ),
    ],
)
def test_an_invalid_setting_is_named(options, auth, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        parse_sign_in({"access": ACCESS | options, "auth": SHARED | auth})


def test_an_expired_session_runs_no_callback_change_or_fragment(tmp_path, monkeypatch):
    identity = build_identity()
    monkeypatch.setattr(type(st.user), "to_dict", lambda _: identity)
    monkeypatch.setattr(access, "get_sign_in_settings", lambda: SignInSettings(**ACCESS))
    monkeypatch.setattr(actor, "_actor_provider", access.get_signed_in_actor)

    def render_app(change_workspace):
        import streamlit as st

        from churnviz.ui.auth.fragments import authorized_fragment

        st.button("Change", on_click=change_workspace)
        if not st.session_state.pop("is_rendering", False):  # False except after `st.rerun`.
            st.session_state["is_rendering"] = True
            authorized_fragment()(lambda: st.text("client data"))()
            st.session_state["is_rendering"] = False

    app = AppTest.from_function(
        render_app, args=(lambda: record_event(tmp_path, "changed", "x"),), default_timeout=60
    )
    assert app.run().button[0].click().run().text[0].value == "client data"
    identity["exp"] = time.time()
    assert not app.run().text
    assert app.button[0].click().run().exception
    assert read_audit_entries(tmp_path)["actor"].tolist() == ["ana@bank.example"]


@pytest.mark.parametrize(
    ("call", "owner"), [("st.fragment(?!`)", "fragments.py"), ("download_button", "downloads.py")]
)
def test_only_one_module_calls_an_unchecked_streamlit_function(call, owner):
    paths = [*ROOT.glob("churnviz/ui/**/*.py"), *ROOT.glob("pages/*.py")]
    assert [path.name for path in paths if re.search(call, path.read_text())] == [owner]


@pytest.mark.parametrize(
    ("origin", "forwarded_host", "forwarded_port", "is_expected_cross_origin"),
    [
        ("https://churn.bank.example", "Churn.bank.example:443", "", False),
        ("https://churn.bank.example", "churn.bank.example, inner.example", "", False),
        ("https://churn.bank.example:8443", "churn.bank.example", "8443", False),
        ("https://churn.bank.example:8443", "churn.bank.example", "", True),
        ("https://other.example", "churn.bank.example", "443", True),
        ("null", "", "", True),
    ],
)
def test_the_origin_must_be_the_forwarded_host(
    origin, forwarded_host, forwarded_port, is_expected_cross_origin
):
    headers = {"host": "127.0.0.1:8501", "origin": origin}
    headers |= {"x-forwarded-host": forwarded_host, "x-forwarded-port": forwarded_port}
    assert is_cross_origin(Headers(headers), None) == is_expected_cross_origin


def test_the_address_lookup_is_stubbed_and_recorded_in_child_processes(tmp_path):
    script = """from streamlit.web.server import server_util
assert server_util.net_util.get_external_ip.__module__ == "sitecustomize"
assert server_util.net_util.get_internal_ip.__module__ == "sitecustomize"
assert not server_util.is_url_from_allowed_origins("http://churn.localhost")"""
    environment = os.environ | {"CHURNVIZ_TEST_LOOKUP_LOG": str(tmp_path / "log")}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, cwd=tmp_path)
    assert (tmp_path / "log").read_text() == "lookup\n" * 2
