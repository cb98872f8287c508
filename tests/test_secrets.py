"""The scrubber: what it takes, and what it must leave."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relevo.schemas.secrets import placeholders, scrub, scrub_chunks, scrub_headers, scrub_text

KEY = "sk-ant-api03-DUMMY0123456789abcdefDUMMY"
OPAQUE = "0123456789abcdef0123"
LEAKS = [
    ("Incorrect API key provided: {}.", KEY),
    ("line\n{}", KEY),
    ("use {} here", "ghp_" + "a1" * 18),
    ("id {}", "AKIA" + "DUMMY123" * 2),
    ("{}", "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhbm4ifQ.c2ln"),
    ("a {} b", "-----BEGIN PRIVATE KEY-----\nZHVtbXk=\n-----END PRIVATE KEY-----"),
    ("GET https://example.com/a?access_token={}&page=2", "abc.def"),
    ("https://example.com/a?key={}", OPAQUE),
    ("postgres://ann:{}@db:5432/shop", "hun@ter2"),
    ("redis://:{}@db", "hunter"),
    ("https://{}@example.com/repo.git", OPAQUE),
    ("host=db password={} user=ann", "hunter"),
    ("PGPASSWORD={} psql", "hunter"),
    ("login --password {} --user ann", "hunter"),
    ("é, my password is {}.", "hunter2"),
    ("Login(user='ann', password='{}')", "two words"),
    ('{{"clientSecret": "{}", "n": 1}}', "hunter"),
    ("db:\n  password: {}\n", "hunter2"),
    ("a\ntoken={}", OPAQUE),
    ("Authorization: Basic {}", "YW5uOmh1bnRlcg=="),
    ("sent Bearer {} twice", "abc.def.123"),
    ("get(auth=('{0}', '{0}'), n='1')", "ann"),
    ('{{"cookies": {{"id": "{}"}}, "n": "1"}}', "abc"),
    ("Command '['db', '--password', '{}']' failed", "hunter"),
    ("Server=h;Uid=u;Pwd={};", "hunter"),
    ("postgres://ann:{}@db/shop", "ab/cd"),
    ("[('x-api-key', '{}')]", "abc"),
    ("curl -u ann:{} example.com", "hunter"),
    ("https://example.com/services/T01/B02/{}", OPAQUE),
    ('{{"user": "ann", "pass": "{}"}}', "swordfish"),
    ("db_pass: {}", "hunter22"),
    ("Cookie: {}\nHost: a", "a=1; b=2"),
]
ORDINARY = [
    "max_tokens=100, sort_key=created_at, key=value",
    f"https://example.com:8080/a@b?page_token={OPAQUE}&key=name",
    f'{{"NextToken": "{OPAQUE}", "token": "ETH", "password": null}}',
    "--fault auth:rate_limit@2 auth: hypothesis_refuted, auth: 401, reset_password:user42",
    '{"auth": "healthy", "password": {"type": "string"}}',
    "invalid password: expected 8 characters",
    "def login(password: str): connect(password=password, api_key=os.environ['KEY'])",
    "def f(cookies: RequestsCookieJar):\n    auth_token = token\n    return g(api_key=key, password=user.secret)",
    "give `api_key=`, or credentials=...; the key is abc123",
    'input("password: ") or input("secret: ")',
    "task-1234567890123456789 uses sk-learn-pipeline-for-models",
    "PWD=/home/ann docker run -u 1000:1000; first_pass: 2nd; ['password', 'email']",
    '{"pass": "yes"}',
    "the Bearer instrument, git@example.com:a/b.git, file:src/auth.py:12",
]


@pytest.mark.parametrize("template, secret", LEAKS)
def test_a_credential_goes_and_the_rest_stays(template, secret):
    text, clean = template.format(secret), template.format("REDACTED")
    assert scrub_text(text) == clean == scrub_text(clean)
    assert json.loads(scrub_text(json.dumps({"text": text, "n": 1}))) == {"text": clean, "n": 1}


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays(text):
    assert scrub_text(text) == text


def test_a_word_or_a_number_goes_where_it_can_only_be_a_password():
    assert scrub_text("user: ann\npassword: swordfish\n") == "user: ann\npassword: REDACTED\n"
    assert scrub_text('{"password":1234}') == '{"password":"REDACTED"}'


def test_data_is_scrubbed_by_name_and_keeps_its_shape():
    ordinary = {
        "max_tokens": 5,
        "column_headers": ["a"],
        "page_token": OPAQUE,
        "sort_key": OPAQUE,
        "cookies": 3,
        "properties": {"password": {"type": "string"}},
    }
    secret = {"apiKey": "a", "auth": ("ann", "b"), "rows": [{"slack_token": OPAQUE, "note": f"is {KEY}"}]}
    assert scrub(ordinary | secret) == ordinary | {
        "apiKey": "REDACTED",
        "auth": ("REDACTED", "REDACTED"),
        "rows": [{"slack_token": "REDACTED", "note": "is REDACTED"}],
    }


def test_headers():
    kept = [("Idempotency-Key", OPAQUE), ("x-ratelimit-remaining-tokens", "5")]
    names = ["Authorization", "x-api-key", "Set-Cookie", "X-Shop-Key"]
    assert scrub_headers([*kept, *((name, "a") for name in names)]) == [*kept, *((name, "REDACTED") for name in names)]


def test_a_replay_with_placeholders_scrubs_to_the_same_text(monkeypatch, tmp_path):
    variables = {"SHOP_KEY": OPAQUE, "SHOP_TOKEN": OPAQUE, "SHORT_KEY": "short", "GOOGLE_CREDENTIALS": str(tmp_path)}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    template = "/{SHOP_TOKEN}/?key={SHOP_KEY} {SHORT_KEY} {GOOGLE_CREDENTIALS}"
    recorded = scrub_text(template.format(**variables))
    assert recorded == f"/REDACTED_SHOP_KEY_VALUE/?key=REDACTED short {tmp_path}"
    variables |= placeholders()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert scrub_text(template.format(**variables)) == recorded


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(0, 120), max_size=30))
def test_a_key_is_found_wherever_a_stream_is_cut(cuts):
    text = f"a {KEY} b password=x {KEY} c"
    edges = [0, *sorted(cuts), 120]
    chunks = scrub_chunks([text[start:end] for start, end in pairwise(edges)])
    assert "".join(chunks) == "a REDACTED b password=REDACTED REDACTED c" and len(chunks) == len(cuts) + 1


def test_a_webhooks_url_loses_its_end_and_stays_a_url(monkeypatch):
    monkeypatch.setenv("ALERT_WEBHOOK_URL", f"https://example.com/in/{OPAQUE}")
    assert scrub_text(f"POST https://example.com/in/{OPAQUE}").endswith("/in/REDACTED_ALERT_WEBHOOK_URL_VALUE")
