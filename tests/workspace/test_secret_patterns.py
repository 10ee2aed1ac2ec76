import pytest

from kthulu.workspace.secrets.patterns import find_secrets

BODY = "q7Zr2Lm9Xv4Kb8Tn1Wc6Yd3Hf5Js0Gp7Ru2Ea9Vi"
KEY = "PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("around", "secret"),
    [
        ("id = '{}'", "AKIA" + "Q7ZR2LM5XV4KB6TN"),
        ("aws_secret_access_key = {}\n", BODY),
        ("git clone https://{}@host/x", "ghp_" + BODY[:36]),
        ("-H 'Authorization: Bearer {}'", "sk-" + "proj-" + BODY),
        ('{{"apiKey": "{}"}}', BODY),
        ("DB_PASSWORD={}", BODY),
        ("postgres://app:{}@db.internal/x", BODY[:16]),
        ("a\n{}\nb", f"-----BEGIN RSA {KEY}\n{BODY}\n{BODY}==\n-----END RSA {KEY}"),
        ('"{}"', f"-----BEGIN {KEY}\\n{BODY}\\n-----END {KEY}"),
    ],
)
def test_a_secret_is_found_whole(around, secret):
    text = around.format(secret)
    assert [text[leak.start : leak.end] for leak in find_secrets(text)] == [secret]


@pytest.mark.parametrize(
    "text",
    [
        "AKIAIOSFODNN7EXAMPLE",
        "ghp_" + "x" * 36,
        "token = get_the_access_token_for_oauth2_user",
        "token = Base64UrlSha256TokenFactory2",
        "password = os.environ['DATABASE_PASSWORD']",
        "api_key: your-api-key-goes-here-0000-1111",
        "postgres://user:${DB_PASSWORD_VALUE}@db/x postgres://postgres:postgres@db/x",
        f"if line.startswith('-----BEGIN {KEY}'):",
        f"sha256 = {BODY}",
        "class=task-runner-with-a-very-long-name-of-many-words",
        "://" * 50_000 + "token=" * 50_000 + f"-----BEGIN {KEY}" * 5000,
    ],
    ids=lambda text: text[:30],
)
def test_no_false_alarm(text):
    assert find_secrets(text) == []
