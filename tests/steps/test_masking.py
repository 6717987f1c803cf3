"""Credentials are taken out of text, and the rest is left as it was."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rerun_ledger.domain.values.masking import excerpt, masked

SECRET = "hunter2Zq8LmN4pXv7Rt"


@pytest.mark.parametrize(
    "text",
    [
        "https://§@api.example.com/v1",
        "postgresql+psycopg://§@db:5432/shop",
        "for url 'https://api.example.com/v1?page=2&api_key=§&q=tea'",
        "Max retries exceeded with url: /v1/geo?key=§ (Caused by X)",
        "/a?access_token=§&b=1, /b?apiKey=§, /c?x=1&amp;appid=§",
        "/callback?code=§&state=1",
        "/f?X-Amz-Credential=§&X-Amz-Expires=60&X-Amz-Security-Token=§&X-Amz-Signature=§",
        "/f?AWSAccessKeyId=§&Signature=§",
        "/f?sv=2024&sig=§",
        "/f?auth[token]=§",
        "/in?next=https%3A%2F%2Fh%2F%3Fapi_key%3D§",
        "/in?next=https%3A%2F%2Fh%2F%3Fa%3D1%26key%3D§",
        "Authorization: §\nAccept: */*",
        "b'GET / HTTP/1.1\\r\\nCookie: §\\r\\nHost: h'",
        "X-Api-Key: § was refused",
        "{'Authorization': '§', 'Accept': '*/*'}",
        '{"x-api-key":"§","Set-Cookie":"§","n":1}',
        '"{\\"client_secret\\": \\"§\\", \\"n\\": 1}"',
        "[(b'host', b'h'), (b'authorization', b'§')]",
        "{'Ocp-Apim-Subscription-Key': '§', 'X-Goog-Api-Key': '§', 'PRIVATE-TOKEN': '§'}",
        "{'cookies': {§}, 'n': 1}",
        "get(url, auth=(§), timeout=5)",
        "Settings(api_key='§', password=§, retries=3)",
        "host=db user=app password=§ dbname=shop",
        "Command '['sync', '--token', '§', '--all']' failed",
        "sync --password § --all",
        "AWS_SECRET_ACCESS_KEY=§",
        "AccountName=shop;AccountKey=§",
        "Invalid API key: §",
        "token: §",
        "sent Bearer § to it",
        "sent Basic § to it",
        "https://hooks.slack.com/services/§",
        "/f?token[]=§&otp=§",
        '{"db":"https:\\/\\/§@h\\/"}',
        "/in?next=https%3A%2F%2F§%40h%2F",
        "Illegal header value b'§'",
        "or return character(s) in header value: '§' was sent",
        '<wsse:Password Type="text">§</wsse:Password>',
        "Incorrect API key provided: § See the docs.",
    ],
)
def test_a_credential_is_known_by_its_place(text):
    assert masked(text.replace("§", SECRET)) == text.replace("§", "***")


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("redis://:pw@cache/0,redis://app:pw@other/0", "redis://***@cache/0,redis://***@other/0"),
        ("amqp://app:p@ss/w#rd@broker/vhost", "amqp://***@broker/vhost"),
        ("amqp://app:pa/ss'w?rd@broker/vhost", "amqp://***@broker/vhost"),
        ("amqp://app:p@ss@broker", "amqp://***@broker"),
        ("<ProtocolError for app:pw@erp:8069/rpc: 403>", "<ProtocolError for ***@erp:8069/rpc: 403>"),
        ("No connection adapters were found for 'app:pw@h/x'", "No connection adapters were found for '***@h/x'"),
        ("Command '['curl', '-u', 'app:pw', '-s']'", "Command '['curl', '-u', '***', '-s']'"),
        ("dsn=app:pw@tcp(db:3306)/shop", "dsn=***@tcp(db:3306)/shop"),
        ("curl --user app:pw -s", "curl --user *** -s"),
        ("Invalid header value b'key\\n'", "Invalid header value b'***'"),
        ("Cookie: a=1; b=2\nHost: h", "Cookie: ***\nHost: h"),
        ('Authorization: Digest username="a", response="b"', "Authorization: ***"),
        ("password='two \\' words' host=db", "password='***' host=db"),
        ("{'password': 'cut off", "{'password': '***"),
        ("auth=BasicAuth(login='a', password='b') sent", "auth=BasicAuth(***) sent"),
        ("password=ab(cd)e&f host=db", "password=*** host=db"),
        ("password=[ab]cd host=db", "password=[*** host=db"),
        ("Pwd={a b;c};Server=db", "Pwd={***};Server=db"),
        (f"/bot123456:{SECRET}/send", "/bot***/send"),
        ("-----BEGIN PRIVATE KEY-----\nab\ncd\n-----END", "-----BEGIN PRIVATE KEY-----***-----END"),
    ],
)
def test_a_credential_is_masked_whole(text, safe):
    assert masked(text) == safe


@pytest.mark.parametrize("prefix", ["sk_live_", "sk-proj-", "whsec_", "ghp_", "xoxb-", "AIza", "eyJhbGciOiJ9.e30."])
def test_a_well_known_key_is_known_by_its_shape(prefix):
    assert masked(f"{prefix}{SECRET} was refused") == "*** was refused"


@pytest.mark.parametrize(
    "text",
    [
        "https://api.example.com:8443/users/ann@example.com?cc=bob@example.com&page=2",
        "http://[::1]:80/@ann",
        '{"url":"https://example.com","to":"ann@example.com"}',
        "Invalid token: expired",
        "mailto:ann@example.com git@example.com:shop/app.git app:1.2@sha256:ab12 python -u app.py",
        "usage: login <password> <host>",
        "KeyError: 'password'",
        "missing ['password', 'email']",
        "max_tokens=5, key=total, code=E17, idempotency_key=abc123, token=None",
        "if token == expected:",
        "Bearer token is missing. Basic authentication is off.",
        'password authentication failed for user "app"',
        "task-0123456789abcdefgh",
    ],
)
def test_other_text_is_left_as_it_is(text):
    assert masked(text) == text


@pytest.mark.parametrize("padding", [*range(80, 100, 3), *range(99_970, 100_000, 3)])
def test_no_cut_leaves_part_of_a_password(padding):
    text = f"token={'1' * padding} db://app:{SECRET}@host {'x' * 200}"
    assert "hu" not in excerpt(text, 100) + excerpt(text.replace("token", "order"), 120)


@pytest.mark.parametrize(
    "piece",
    [
        *("a", "://", "://a:", "@", "://@", "a=", "token=", "token=)", "token:", "token: None", "token='", "token=("),
        *("token=('", 'token="",', "\\", "token=\\", " ", "token ", "eyJ", "eyJaaaaaaaa-", "Basic ", "Bearer ", "%3F"),
        *("-----BEGIN ", "cookie:", "password=a(", "password=a.", "bot1", "x_", "sk-", "--", "--token ", "&", "%41"),
        *("a:", "=a:", " a:b", "(a:(", "%3A%2F%2F", "-u a", "header value '", "<token ", "<token>", ":\\/\\/"),
    ],
)
def test_hostile_text_is_read_in_one_pass(piece):
    """Going over it again for each piece would outlast the suite's time limit."""
    hostile = piece * (1_000_000 // len(piece))
    for lead in ("@://", "password="):
        assert SECRET not in masked(f"?api_key={SECRET}\n{lead}{hostile}")


@given(st.text(st.characters(exclude_categories=())), st.text())
def test_any_text_around_it_can_be_stored(before, after):
    assert SECRET.encode() not in excerpt(f"{before}\nhttps://app:{SECRET}@host {after}", 500).encode()
