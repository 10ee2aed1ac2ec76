"""The slash commands that act on the terminal itself. No feature, plugin or skill may take one."""

OWN = {
    "clear": "Start a new conversation; this one stays resumable",
    "help": "List the commands and keys",
    "quit": "Leave",
    "resume": "Search past conversations, and go on with one",
    "sessions": "List this folder's conversations, or those with given words",
    "voice": "Talk, and hear the answers; also /voice off and /voice status",
}
ALIASES = {"exit": "quit", "new": "clear", "?": "help"}
