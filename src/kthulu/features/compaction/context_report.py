"""Implements `/context`, which shows what fills the window."""

from collections import Counter

from kthulu.core.tokens import message_tokens, prefix_tokens, text_tokens
from kthulu.protocol.events import Summary, ToolResult
from kthulu.protocol.extension import State

_WIDTH = 24


def report(state: State, used: int, limit: int) -> str:
    request, window = state.request(), state.profile.window
    messages = request.messages[1:]
    parts = Counter({"System and tools": prefix_tokens(request)})
    names = {call.id: call.name for message in messages for call in message.calls}
    # What follows a result in its message is notes.
    lengths = {e.call_id: len(e.content) for e in state.standing() if isinstance(e, ToolResult)}
    for message in messages:
        size = message_tokens(message)
        if message.role == "user":
            parts["Your messages"] += text_tokens(message.prompt)
            parts["Notes and summary"] += size - text_tokens(message.prompt)
        elif message.role == "assistant":
            parts["Replies and calls"] += size
        else:
            length = lengths.get(message.call_id, len(message.content))
            notes = text_tokens(message.content[length:])
            parts[f"Results of {names[message.call_id]}"] += size - notes
            parts["Notes and summary"] += notes
    assumed = "" if state.profile.window_known else " (assumed; --context-window sets it)"
    lines = [f"About {used:,} of {window:,} tokens{assumed}: {used / window:.0%}."]
    for name, size in (+parts).most_common():
        share = size / parts.total()
        bar = "█" * round(share * _WIDTH)
        lines.append(f"  {name:<20} {round(share * used):>8,}  {bar}".rstrip())
    count = sum(isinstance(event, Summary) for event in state.standing())
    lines.append(f"It is compacted at {limit:,} tokens. Compactions so far: {count}.")
    return "\n".join(lines)
