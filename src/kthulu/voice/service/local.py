"""Holds the state, token and settings of this KTHULU_HOME's speech service."""

from pathlib import Path

import msgspec

from kthulu.config.home import home
from kthulu.config.load import read_file
from kthulu.config.settings import VoiceSettings
from kthulu.runtime.daemon import Daemon, DaemonState
from kthulu.runtime.tokens import token_from

TOKEN_VARIABLE = "KTHULU_VOICE_TOKEN"
SHUTDOWN_SECONDS = 30


def folder() -> Path:
    return home() / "voice"


SERVICE = Daemon("The speech service", folder, DaemonState, "ws://{}", SHUTDOWN_SECONDS)


def pairing_token() -> str:
    return token_from(TOKEN_VARIABLE, folder() / "token")


def user_settings() -> VoiceSettings:
    """Load only the user's settings, since one service is shared by all projects."""
    path = home() / "config.toml"
    values = read_file(path).get("voice", {}) if path.exists() else {}
    return msgspec.convert(values, VoiceSettings)
