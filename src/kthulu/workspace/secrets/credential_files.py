"""Lists the user's credential files, which are hidden from commands and file tools."""

import os
import re
from pathlib import Path

from kthulu.workspace.secrets.variables import SECRET_NAME, URL_PASSWORD

_IN_HOME = """
    .ssh .gnupg .aws .azure .kube .docker .oci .netrc .git-credentials .pgpass .my.cnf .pypirc
    .vault-token .password-store .s3cfg .boto .kaggle .env .pki .mozilla .thunderbird .Xauthority
    .cargo/credentials .cargo/credentials.toml .gem/credentials .terraform.d/credentials.tfrc.json
    .pulumi/credentials.json .huggingface/token .m2/settings-security.xml .composer/auth.json
    .cache/huggingface/token .cache/huggingface/stored_tokens .cache/git/credential
    .claude.json .claude/.credentials.json .codex/auth.json .gemini/oauth_creds.json .kthulu
    .ollama/id_ed25519 .local/share/keyrings .local/share/kwalletd .local/share/opencode/auth.json
    .local/share/uv/credentials .local/share/fish/fish_history
    .bash_history .zsh_history .python_history .psql_history .mysql_history .node_repl_history
    Library/Keychains Library/Cookies Library/Safari
""".split()  # noqa: SIM905
_IN_CONFIG = """
    gh hub glab-cli gcloud doctl op rclone sops age git/credentials github-copilot
    containers/auth.json pypoetry/auth.toml composer/auth.json helm/repositories.yaml
    google-chrome Google/Chrome chromium BraveSoftware microsoft-edge Firefox
""".split()  # noqa: SIM905
# These mostly name a mirror or set up a shell, which work needs: hidden only with a secret inside.
_IF_HOLDING_SECRET = """
    .npmrc .yarnrc .yarnrc.yml .bunfig.toml .condarc .pip/pip.conf .config/pip/pip.conf
    .config/uv/uv.toml .m2/settings.xml .gradle/gradle.properties .bundle/config
    .bashrc .bash_profile .profile .zshrc .zshenv .zprofile .config/fish/config.fish
""".split()  # noqa: SIM905
_PATH_VARIABLES = (
    "GOOGLE_APPLICATION_CREDENTIALS",
    "AWS_SHARED_CREDENTIALS_FILE",
    "KUBECONFIG",
    "GNUPGHOME",
    "NETRC",
    "PGPASSFILE",
    "HF_TOKEN_PATH",
)
_SECRET_INSIDE = (
    rf"(?m)^[^#;\n]{{0,200}}?(?:(?:{SECRET_NAME}|(?i:_auth|_key))\s*[=:>]\s*[^\s<]|{URL_PASSWORD})"
)


def credential_files() -> list[Path]:
    """Returns the credential files that exist, with links resolved."""
    home = Path.home()
    configs = [home / ".config", home / "Library/Application Support"]
    configs += [Path(each) for each in [os.environ.get("XDG_CONFIG_HOME")] if each]
    paths = [home / name for name in _IN_HOME]
    paths += [folder / name for folder in configs if os.path.isdir(folder) for name in _IN_CONFIG]
    paths += [home / name for name in _IF_HOLDING_SECRET if _holds_secret(home / name)]
    paths += [Path(p) for name in _PATH_VARIABLES for p in os.environ.get(name, "").split(":") if p]
    for variable, name in (("CARGO_HOME", "credentials.toml"), ("HF_HOME", "token")):
        paths += [Path(each, name) for each in [os.environ.get(variable)] if each]
    paths += [Path("/etc/shadow"), Path("/etc/gshadow")]  # root can read them
    present = (path for path in paths if os.path.isfile(path) or os.path.isdir(path))
    return list(dict.fromkeys(path.resolve() for path in present))


def _holds_secret(path: Path) -> bool:
    try:
        return path.is_file() and bool(re.search(_SECRET_INSIDE, path.read_text(errors="replace")))
    except OSError:
        return False
