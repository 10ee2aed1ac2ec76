"""A turn that changed no file: is that an answer, or a change that was only described?"""

import os
import re
from pathlib import Path

from kthulu.features.verification.activity import Activity
from kthulu.protocol import events as ev
from kthulu.protocol.extension import Context

MAX_NAMES = 50


def may_owe_a_change(
    context: Context, activity: Activity, reply: ev.AssistantMessage, root: Path
) -> bool:
    """Whether it is worth a request to ask the model. Small talk is not."""
    if not context.state.profile.supports("conversation"):  # guided mode fails by itself
        return False
    if activity.refused or activity.delegated or reply.relayed:
        return False
    if activity.intent:
        return activity.intent.change_owed
    if activity.call_failed or not activity.called:
        names = re.findall(r"[\w/-]+\.\w+", reply.text[:5000])[:MAX_NAMES]
        names_file = any(os.path.isfile(root / name) for name in names)
        return activity.call_failed or "```" in reply.text or names_file
    # A model that has edited in this session knows how, so its reading and answering is trusted.
    has_edited = any(isinstance(e, ev.ToolResult) and e.diff for e in context.state.events)
    return context.state.profile.is_small or not has_edited
