"""Events to write into logs, and short ways around a page."""

USAGE = {"prompt_tokens": 900, "completion_tokens": 40, "wait_seconds": 1, "write_seconds": 2}
DONE = {"type": "turn_complete", "outcome": "done", "steps": 1, "usage": USAGE, "seconds": 3}


def said(text, kind="assistant_message"):
    return {"type": kind, "text": text}


def called(name, content, **result):
    tie = {"call_id": "c", "name": name}
    started = {"type": "tool_call", "arguments": {}, "summary": content[:200]} | tie
    return started, {"type": "tool_result", "content": content} | tie | result


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def rows(page, table):
    return page.get_by_role("table", name=table).locator("tbody tr")


def visit(page, name):
    page.get_by_role("navigation", name="Main").get_by_role("link", name=name).click()
