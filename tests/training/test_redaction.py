import pytest

from kthulu.training.collect.redaction import without_secrets

MIXED = "q7Hw2Lx9Pz4Rt8Kd"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("DB_PASSWORD=@@\nDEBUG=true", "swordfish"),
        ("3\tSMTP_PASS=@@\r\n", "a;b.c!d"),
        ("PGPASSWORD=@@ psql", "123456"),
        ('export STRIPE_SECRET="@@"', "whsec_" + MIXED),
        ("JWT_SECRET=@@", "keyboardcat"),
        ("MAILGUN_KEY=@@", "key-0a1b2c3d"),
        ("SECRET_KEY = '@@'", "django-insecure-(k#2$x!z"),
        ('{"password": "@@", "user": "bob"}', "swordfish"),
        ('connect(password="@@")', "hunter2"),
        ('config["api_key"] = "@@"', MIXED),
        ('api_key: str = "@@"', MIXED),
        ("db:\n  password: @@\n  port: 1", "swordfish"),
        ("aws_secret_access_key = @@", "wJalr/K7MDENG/bPxEXAMPLEKEY"),
        ("Server=db;Password=@@;Port=1", "Tr0ub4dor"),
        ("<password>@@</password>", "Tr0ub4dor"),
        ("machine h login bob password @@", "Tr0ub4dor"),
        ("My password is @@.", "hunter2"),
        ("my key is @@", MIXED),
        ("postgres://bob:@@@localhost/x", "pw"),
        ("redis://:@@@cache:6379", "p@ss"),
        ("https://h.test/x?access_token=@@&page=2", MIXED),
        ("curl -H 'Authorization: Bearer @@'", MIXED),
        ("Authorization: Basic @@", "Ym9iOnB3ZA=="),
        ("X-Api-Key: @@", MIXED),
        ("curl -s -u bob:@@ h.test", "swordfish"),
        ("mysql -u root -p@@ shop", "swordfish"),
        ("vault login --token @@", MIXED),
        ("use @@ now", "sk-abcdef1234567890abcdef"),
        ("use @@ now", "sk_test_" + MIXED),
        ("id @@", "AKIAIOSFODNN7EXAMPLE"),
        ("got @@", f"eyJ{MIXED}.eyJ{MIXED}.{MIXED}"),
        ("@@\nok", f"-----BEGIN PRIVATE KEY-----\n{MIXED}\n-----END PRIVATE KEY-----"),
    ],
)
def test_everyday_secrets_go_and_nothing_else(text, secret):
    assert without_secrets(text.replace("@@", secret, 1)) == text.replace("@@", "[REDACTED]", 1)


@pytest.mark.parametrize(
    "text",
    [
        'password = os.environ["DB_PASSWORD"]\nAPI_KEY=$OTHER\nTOKEN=${{ secrets.T }}',
        "def login(password: str, token: OAuth2Token, key: Ed25519PrivateKey):",
        "login(password=password, token=self.token2, api_key=load_key_v2())",
        "interface User {\n  password: string\n}",
        'max_tokens=4096, eos_token="</s>", token = "identifier", if password == other1',
        '<input type="password"> {"password": "Enter your password"}',
        "The password is wrong, and the token expires. See https://h.test:8080/a@b",
        'f"postgres://{user}:{password}@db" PWD=/home/u2/app USE_TOKEN=true SORT_KEY=name',
        "mysql -u root -p shop; Basic authentication; task-0123456789abcdef0123",
    ],
)
def test_code_and_prose_about_secrets_stay(text):
    assert without_secrets(text) == text
