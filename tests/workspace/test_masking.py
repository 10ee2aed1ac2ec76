import base64
import json
import os
import re
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kthulu.config.settings import SandboxSettings, Settings
from kthulu.workspace.capture import KEPT_BYTES, Capture
from kthulu.workspace.secrets.masking import Masker
from kthulu.workspace.secrets.values import MASK
from kthulu.workspace.secrets.variables import harmless_variables
from tests.support.agents import repository
from tests.support.trees import put

KEY = "q7Zr2Lm9Xv4Kb8Tn1Wc6Yd3Hf5Js0Gp7"
LINES = [
    "MIIEv4Kb8Tn1Wc6Yd3Hf/5Js0Gp7Ru2Ea9Vi+q7Zr2Lm9Xw",
    "Lp4Rt8Vn3Bc6Yd1Hf5Gj0Sa7Ue2Kq7Zm2Xw9==",
]
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *LINES, "-----END PRIVATE KEY-----"])


def masking(project, text, name=".env", **sandbox):
    (project / name).parent.mkdir(parents=True, exist_ok=True)
    (project / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    masker = Masker()
    masker.configure([project], Settings(sandbox=SandboxSettings(**sandbox)))
    masker.search()
    return masker


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("MAPS=@@", KEY),
        ("export  maps = '@@'  # prod", KEY),
        ('A=1\r\nMAPS="@@"\r\nB=2\r\n', KEY),
        ("\ufeffMAPS=@@ # why", KEY),
        ("# MAPS=@@", KEY),
        ("# the old one was @@", KEY),
        ("MAPS: @@", KEY),
        ("MAPS=`@@`", KEY),
        ('MAPS="@@\nOTHER="x"', KEY),
        ("MAPS=${OTHER:-@@}", KEY),
        ("DB_PASSWORD=@@", "swordfish"),
        ("DB_PW=@@", "hunter2"),
        ("DB_PASSWORD_ROOT=@@", "swordfish"),
        ("SMTP_PASS='@@'", "correct horse battery staple"),
        ("LOGIN=@@", "p@ss#w$rd!"),
        ("LOGIN='@@'", "a$B_c$D!x"),
        ("ACCOUNT=@@", "4111111111111111"),
        ("CLIENT=@@", "3f2a9c81-d0e4-4b6f-9a7c-5e1d2b8f4a60"),
        ("DATABASE_URL=postgres://app:@@@db.internal/shop", "Tr0ub4dor"),
        ("SLACK_URL=https://hooks.invalid/services/T0/B0/@@", KEY),
        ("STORAGE=Name=a;Key=@@;Port=1", "Azur3K3y9k8j7h"),
        (f'TLS_KEY="{PEM}"', LINES[0]),
        (f"TLS_KEY={PEM}", LINES[1].rstrip("=")),
        ('TLS_KEY="{}"'.format(PEM.replace("\n", "\\n")), LINES[1]),
        ('ACCOUNT={"type": "service", "id": "@@"}', KEY),
        ('ACCOUNT=\'{\n  "id": "@@"\n}\'', KEY),
    ],
)
def test_a_value_is_masked_in_its_file_and_alone(project, line, value):
    text = line.replace("@@", value, 1)
    mask = masking(project, text)
    assert value not in mask(text) and value not in mask(f"It printed {value} and ended.")
    masked, values = mask.file(project / ".env", text)
    for label, real in values.items():
        masked = masked.replace(label, real)
    assert masked == text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env.production.local", "A=@@"),
        ("deploy/a/b/c/prod.env", "A=@@"),
        (".envrc", "use flake\nexport A=@@"),
        (".dev.vars", "A=@@"),
        (".streamlit/secrets.toml", '[db]\npassword = "@@"'),
        ("config/secrets.yml", "prod:\n  secret_key_base: @@"),
        ("config/master.key", "@@"),
        ("infra/prod.tfvars", 'db_password = "@@"'),
        ("credentials.json", '{"web":{"client_secret":"@@","x":1}}'),
        (".npmrc", "//registry.invalid/:_authToken=@@"),
        (".netrc", "machine h login me password @@"),
        (".git/config", "[remote]\n\turl = https://me:@@@host.invalid/x.git"),
        (".git/config", "[remote]\n\turl = https://@@@host.invalid/x.git"),
        ("tls/server.pem", "-----BEGIN PRIVATE KEY-----\n@@\n"),
    ],
)
def test_the_kin_of_dot_env(project, name, text):
    assert KEY not in masking(project, text.replace("@@", KEY, 1), name)(f"got {KEY}")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", 'WALLET="«ribbon canyon velvet»"\nGIT_LOGIN=«hollyhock»\nOTP=«gardenia»'),
        (".env", "DB_PASS=«pw7»\nVAULT_PIN=«123400»\nADMIN_USER=«admin:letmein»\n«a stray line»"),
        (".env", "WIFI_PASSWORD_HOME=«larkspur»"),
        (".env", "HOOK_URL=https://ha.invalid/api/webhook/«front-door»"),
        (".env", "SENTRY_URL=https://«deadbeefcafe»@ingest.invalid/5"),
        (".env", "A_URL=app:«periwinkle»@tcp(db)/x\nB_URL=scott/«tigerlily»@db:1521/x"),
        (".env", "A_URL=postgres://app:«ab/cd+snap»@db/x\nB=host=db password=«blueberry» x=1"),
        (".env", "LICENSE_ID=«ABCD-1234-EFGH-5678»\nJWT_KEY=«marigold»\nA=«Winter2024»"),
        ("secrets.toml", '[passwords]\nann = "«foxglove»"'),
        (
            "secrets.yaml",
            "tokens:\n  b: «violet thunder»\n  c:\n    - «dandelion»\n  d: |\n    «moon x»",
        ),
        ("secrets.yaml", "keys: {b: «bluebell», c: [«snowdrop»]}\npasswords:\n  root: «hunter2»"),
        (
            "credentials.json",
            '{"pins":{"b":"«tarragon»","c":["«saffron»","«sorrel»"],"d":«48291»}}',
        ),
        (
            "a.tfvars",
            'pw = { b = "«lovage»" }\nkeys = ["«fennel»"]\nd = <<EOT\n«juniper berry»\nEOT',
        ),
        (".aws/credentials", "[default]\nodd_key = «turmeric»"),
        ("db-secret.yaml", "data:\n  a: «c2FsdA==»\n  b: «p=ssword»\n  c:\n  - «cGVwcGVy0A==»"),
        ("secrets.ini", "[a]\nb = «;semicolon»\nc=«#hashmark»\nempty_key=\nd=«sage: leaf»"),
        (".secrets", "export PW=«rosemary»\nB='«thyme leaf»'"),
        ("db_password.txt", "«#a=[clove»\n"),
        ("secrets/db", "«allspice»\n"),
        (".vault_pass", "«horseradish»\n"),
        ("app.env.production", "PW=«cayenne»"),
        ("terraform.tfstate", '{"id": "x", "password": "«anise9x»"}'),
    ],
)
def test_values_that_look_like_no_secret(project, name, text):
    values, text = re.findall("«(.*?)»", text), re.sub("[«»]", "", text)
    mask = masking(project, text, name)
    masked, masks = mask.file(project / name, text)
    assert not [value for value in values if value in masked + mask(f"It printed {value}.")]
    assert re.sub(MASK, lambda found: masks[found[0]], masked) == text


def test_what_may_be_an_ordinary_word_is_masked_only_in_its_place(project):
    text = "OTP=482\nFEED_URL=https://a.invalid/alerts?k=tulip\n# the password was lupin\nQ=heaps\n"
    mask = masking(project, text)
    assert not re.search("482|alerts|tulip|lupin|heaps", mask(text))
    code = "alerts = tulip(482) or lupin; a.heaps, heaps_size, heaps(), heaps.pop"
    assert mask(code) == code


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "JWT_EXPIRES=«604800»\nCELERY_QUEUE=«send_invoices»\nFILESYSTEM_DISK=«uploads»"),
        (".env", 'JWT_ISSUER=«shopfront»\n# OLD=«undefined_x»\nA=" «spaced»"\nB=«1073741824»'),
        ("a.tfvars", 'runtime = "«python3.11»"\ntags = {\n  ManagedBy = "«terraform»"\n}'),
        ("a.tfvars", 'a = ["«eu-west-1a»", "«eu-west-1b»"]\nb = [\n  "«first»",\n  "«second»",\n]'),
        (
            "secrets.yaml",
            "tokens:\n  a: true\njobs:\n  - «reports»\n  - «billing»\nuser: «shop_dev»",
        ),
        ("credentials.json", '{"a":{"b":"«tarragon»","c":["«saffron»","«sorrel»"],"d":«48291»}}'),
    ],
)
def test_an_ordinary_value_under_an_ordinary_name_is_masked_only_in_place(project, name, text):
    values, text = re.findall("«(.*?)»", text), re.sub("[«»]", "", text)
    mask = masking(project, text, name)
    masked, masks = mask.file(project / name, text)
    assert not [value for value in values if value in masked]
    assert re.sub(MASK, lambda found: masks[found[0]], masked) == text
    code = "".join(f'WEEK = {each}; lib/{each}/x.py\n    "{each}",\n' for each in values)
    assert mask(code) == code


def test_the_keys_and_plain_settings_of_a_data_file_stay(project):
    text = (
        "# Staging\napiVersion: v1\nkind: Secret\ndb:\n  host: db.internal\n  port: 5432\n"
        "  pool: 10\n  ssl: true\n  net: 10.0.0.0/16\n  password: {{ .Values.password }}\n"
    )
    assert masking(project, text, "secrets.yaml")(text) == text


def test_a_tracked_file_that_only_mentions_secrets_is_source(project):
    files = {"scan-secrets.yml": "run: make lint\n", "main.tf": 'zone = "eu-west-1a"'}
    repository(project, files)
    mask = masking(project, 'zones = ["eu-west-1a"]', "prod.tfvars")
    assert [mask(text) for text in files.values()] == list(files.values())
    assert masking(project, "run: make test\n", "my-secrets.yml")("make test") == "[secret:run]"


def test_utf_16_is_read_and_a_template_is_no_secret(project):
    assert masking(project, f"A={KEY}".encode("utf-16"))(KEY) == "[secret:a]"
    assert masking(project, f"A={KEY[::-1]}", ".env.example")(KEY[::-1]) == KEY[::-1]


def test_ordinary_settings_are_left_as_they_are(project):
    text = (
        "# Local settings: see https://wiki.invalid/setup\nDEBUG=true\nPORT=3000\nEMPTY=\n"
        "NODE_ENV=development\nAPP_NAME='My Little Shop'\nAPI_URL=http://localhost:8000/api/v1\n"
        "AWS_REGION=us-east-1\nDB_CHARSET=utf8mb4\nLLM_MODEL=Qwen3-Coder-30B-A3B\nMAX_TOKENS=4096\n"
        "AUTH_ENABLED=false\nTOKEN_TTL=15m\nPASSWORD_MIN_LENGTH=8\nKEY_FILE=./keys/dev.pem\n"
        "DATABASE_URL=postgres://app:${DB_PASSWORD}@db/shop\nAPI_KEY=$OTHER\nBIND=0.0.0.0:80\n"
        "STORAGE_BACKEND=storages.S3Boto3Storage\nAUTH_BACKEND=shop.LDAPBackend\n"
    )
    assert masking(project, text)(text) == text


def test_a_weak_password_is_masked_only_after_its_name(project):
    text = "DB_PASSWORD=postgres\nPIN=1234\nURL=redis://app:app@cache/0\nADMIN_PASS=bookshop\n"
    mask = masking(project, f"{text}DB_NAME=bookshop")
    assert mask(text) == (
        "DB_PASSWORD=[secret:db_password]\nPIN=[secret:pin]\n"
        "URL=redis://app:[secret:url]@cache/0\nADMIN_PASS=[secret:admin_pass]\n"
    )
    assert mask("{'PIN': '1234'}") == "{'PIN': '[secret:pin]'}"
    code = "import postgres, app, bookshop; sleep(1234)"
    assert mask(code) == code


@pytest.mark.parametrize("is_repository", [True, False])
def test_a_word_under_a_secret_name_is_masked_unless_the_project_uses_it(project, is_repository):
    text = "PSK=swordfish\nPIN=48291\nTOKEN=orders\nSTAGE=staging\nWORKERS=8\n"
    files = {"jobs.py": "import orders\n", ".env": text}
    (repository if is_repository else put)(project, files)
    mask = masking(project, text)
    assert mask(text) == (
        "PSK=[secret:psk]\nPIN=[secret:pin]\nTOKEN=[secret:token]\nSTAGE=staging\nWORKERS=8\n"
    )
    assert mask("orders: swordfish, 48291") == "orders: [secret:psk], [secret:pin]"


def test_a_value_is_known_cut_escaped_and_encoded(project):
    odd = 'w9"x/k2 j\\7q'
    mask = masking(project, text := f"A={KEY}\nB_PASS='{odd}'\n")
    basic = base64.b64encode(f"me:{KEY}".encode()).decode()
    whole = base64.encodebytes(text.encode()).decode()
    for form in (KEY[:12], KEY[-9:], json.dumps(odd)[1:-1], quote(odd, safe=""), basic[8:-8]):
        assert form not in mask(f"'{form}...' {basic}")
    assert whole[:12] not in mask(whole)


def test_values_are_followed_and_not_forgotten(project):
    mask = masking(project, "A=q7Zr2Lm9Xv4K")
    assert mask("q7Zr2Lm9Xv4K") == "[secret:a]"
    (project / ".env").write_text("A=b8Tn1Wc6Yd3H")
    assert mask("q7Zr2Lm9Xv4K b8Tn1Wc6Yd3H") == "[secret:a] [secret:a#2]"
    (project / ".env").unlink()
    os.mkfifo(project / ".env")
    assert mask("b8Tn1Wc6Yd3H") == "[secret:a#2]"


def test_the_user_can_unmask_a_name(project):
    mask = masking(project, f"BUCKET_ID=u2Ea9Vi5Js0G\nA={KEY}", unmasked=("BUCKET*",))
    assert mask(f"u2Ea9Vi5Js0G {KEY}") == "u2Ea9Vi5Js0G [secret:a]"


@given(st.lists(st.sampled_from([KEY, KEY[3:20], "swordfish", "PIN=", "12", "\n", "x", "[", " "])))
def test_masks_are_stable_and_can_be_put_back(project, pieces):
    mask = masking(project, f"SECRET={KEY}\nDB_PASS=swordfish\nPIN=12")
    masked, values = mask.file(project / "a.txt", text := "".join(pieces))
    assert KEY not in masked
    for label, real in values.items():
        masked = masked.replace(label, real)
    assert masked == text


@pytest.mark.parametrize("filler", [5000, 3 * KEPT_BYTES])
def test_saved_output_is_masked_across_reads(project, tmp_path, filler):
    capture = Capture(lambda: tmp_path / "spill", masking(project, "DB_PASS=swordfish"))
    for piece in (b"x\n" * (filler // 2), b"swor", b"dfish\nswo\x1b[0mrd", b"fish"):
        capture.add(piece)
    assert "fish" not in capture.latest() + capture.text(1000)
    assert (tmp_path / "spill").read_text().endswith("x\n[secret:db_pass]\n[secret:db_pass]")


def test_only_plainly_harmless_variables_are_passed_on():
    harmless = {
        "PATH": "/nix/store/9f8e7d6c5b4a39281706f5e4-git/bin:/usr/bin",
        "VIRTUAL_ENV": "/tmp/venv-9f8e7d6c5b4a",
        "LANG": "en_US.UTF-8",
        "TERM": "xterm-256color",
        "CI": "true",
        "WORKERS": "8",
        "STAGE": "staging",
        "CFLAGS": "-O2 -march=x86-64-v3",
        "JAVA_TOOL_OPTIONS": "-Xmx2048m -Dfile.encoding=UTF-8",
        "CUDA_VISIBLE_DEVICES": "GPU-3f2a9c81-d0e4-4b6f",
        "HTTPS_PROXY": "http://proxy.corp:3128",
        "NO_PROXY": "localhost,127.0.0.1,.corp",
        "GIT_AUTHOR_NAME": "Zoë O'Neil",
        "GIT_CONFIG_KEY_0": "http.extraHeader",
        "DJANGO_SETTINGS_MODULE": "shop.settings.test",
        "RUST_LOG": "info,hyper=warn",
        "TOKENIZERS_PARALLELISM": "false",
        "MAX_TOKENS": "4096",
        "CC": "clang",
        "GOOS": "darwin",
        "COLORTERM": "truecolor",
        "CONFIGURATION": "Release",
        "QT_QPA_PLATFORM": "offscreen",
        "MKL_THREADING_LAYER": "GNU",
        "USE_NINJA": "Y",
        "HOST_UID": "1001",
        "FILTER": "sed",  # a program
    }
    other = {
        "ACME": "Zx9k8j7h6g5f",
        "GREETING": "made-up-pass-words",
        "DBPASS": "swordfish",
        "dbPassword": "swordfish",
        "CARD_PIN": "1234",
        "STAGING_DB": "hunter",
        "GOOGLE_LOGIN": "hunter",
        "DOOR": "4711",
        "PIP_INDEX_URL": "https://mirror.invalid/Zx9k8j7h6g5f/simple",
        "HTTP_PROXY": "http://me:pw@proxy.corp",
        "MAVEN_OPTS": "-Ddb.password=swordfish",
        "AWS_THING": "/Zx9k8j7h6g5f/q7Zr2Lm9",
        "SSH_AUTH_SOCK": "/tmp/ssh/agent.1",
    }
    header = {"GIT_CONFIG_VALUE_0": f"Authorization: Bearer {KEY}"}
    passed = harmless_variables(harmless | other | header | {"MY_KEY": KEY}, ["MY_*"])
    assert passed == harmless | {"GIT_CONFIG_VALUE_0": "", "MY_KEY": KEY}


def test_a_huge_secret_file_is_read(project):
    masker = masking(project, "# a note\n" * 150_000 + f"MAPS={KEY}\n")
    assert masker(f"got {KEY}") == "got [secret:maps]"


@pytest.mark.parametrize("is_tracked", [False, True])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config/database.yml", "prod:\n  user: shop\n  password: «swordfish» # ask Ann\n"),
        ("a.yaml", "db: {pass: «hunter2x», port: 1}\nenv:\n  - DB_PASSWORD=«Tr0ub4dor»\n"),
        ("app.toml", f'[db]\nurl = "postgres://app:«p3riwinkle»@db/x"\napi_key = "«{KEY}»"'),
        ("é/alembic.ini", "# é İ\n[smtp]\nPassword = «p@ss;w0rd!»\r\n"),
        ("appsettings.json", '{"Db":"Server=a;Password=«blueberry»;","adminPassword":"«x9-y7»"}'),
        ("src/main/application.properties", "spring.datasource.password=«larkspur»\n"),
    ],
    ids=range(6),  # pytest puts the id into a variable, which would count as a secret
)
def test_a_password_in_an_ordinary_settings_file(project, name, text, is_tracked):
    values, text = re.findall("«(.*?)»", text), re.sub("[«»]", "", text)
    repository(project, {"a.py": ""} | ({name: text} if is_tracked else {}))
    mask = masking(project, text, name)
    assert not [value for value in values if value in mask(f"It printed {value}.")]
    masked, masks = mask.file(project / name, text)
    assert sorted(masks.values()) == sorted(values)
    assert re.sub(MASK, lambda found: masks[found[0]], masked) == text


def test_a_settings_file_too_large_for_the_search_is_read_once_it_is_named(project):
    mask = masking(project, "# a note\n" * 5000 + "password: hunter2x\n", "big.yml")
    assert mask("big.yml: password: hunter2x") == "big.yml: password: [secret:password]"


def test_examples_labels_and_references_in_settings_files_stay(project):
    files = {
        "tests/fixtures/users.yml": "ann:\n  password: swordfish7\n",
        "compose.yml": "POSTGRES_PASSWORD: postgres\nADMIN_PASSWORD: letmein9\n",
        "test_login.py": 'login(password="letmein9")\n',
        "package.json": '{"generate-password": "^1.7.0", "jsonwebtoken": "9.0.2", "key": "a1"}',
        "locales/de.json": '{"password": "kennwort"}',
        "api.yaml": "password:\n  type: string\nexistingSecret: db-login\nnew_password: string\n",
        "form.json": '{"password": "Your password", "resetPassword": "/reset"}',
    }
    repository(project, files)
    local = "password: <%= ENV['PW'] %>\na_password: ${PW:x}\neos_token: </s>\nb_password: ''\n"
    mask = masking(project, local, "local.yml")
    for name, text in (files | {"local.yml": local}).items():
        assert mask.file(project / name, text)[0] == text


@pytest.mark.parametrize(
    "line",
    [
        '"@shop/password": "workspace:*"',
        '"@inquirer/password": "^4"',
        '"x-password": "npm:y@1"',
        'rpassword = "7"',
        '"reset-password": "tsx scripts/reset.ts"',
        'admin-password = "shop.cli:main"',
        "showPassword: Show it",
        "existingSecret: db-login",
        "DB_PASSWORD: /run/secrets/db-password # mounted",
        "proxy_pass: http://backend:8080",
        "CACHE_BYPASS: cookie_nocache",
        "new_password: string",
        "password: $db_password",
    ],
)
def test_what_is_no_password_stays_in_an_untracked_file_too(project, line):
    repository(project, {"a.py": ""})
    assert masking(project, line, "new.yml").file(project / "new.yml", line)[0] == line


def test_a_local_password_that_is_a_word_of_the_project_is_masked_in_its_place_alone(project):
    repository(project, {"a.py": "import nextcloud\n"})
    mask = masking(project, "DB_PASSWORD: nextcloud\nreset_password: x7Kq92mZp4\n", "local.yml")
    assert mask("import nextcloud") == "import nextcloud"
    assert mask("DB_PASSWORD: nextcloud") == "DB_PASSWORD: [secret:db_password]"
    assert mask("x7Kq92mZp4") == "[secret:reset_password]"
