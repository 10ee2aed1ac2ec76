"""Clicks and keys, on the element that the model means."""

import re
from typing import Any, cast

from playwright.async_api import Error, Locator, Page

from kthulu.protocol.errors import ToolError
from kthulu.protocol.text import one_line, well_formed
from kthulu.tools.web.arguments import BrowserArguments

ELEMENT_MILLISECONDS = 5000
_REF = re.compile(r"(?:.*\[ref=|\[|ref=|@)?((?:f\d+)?e\d+)(?:\].*)?")
_ROLE = re.compile(r'([a-z]+) "(.+)"')
_NAMED_KEYS = (
    "Enter Tab Escape Backspace Delete Space Home End PageUp PageDown Control Shift Alt Meta "
    "ArrowUp ArrowDown ArrowLeft ArrowRight"
)
_KEYS = {key.lower().removeprefix(way): key for key in _NAMED_KEYS.split() for way in ("", "arrow")}
_KEYS |= {"ctrl": "Control", "cmd": "ControlOrMeta", "esc": "Escape", "return": "Enter"}


async def act(page: Page, call: BrowserArguments) -> None:
    text, wait = well_formed(call.text), ELEMENT_MILLISECONDS
    match call.action:
        case "back":
            if await page.opener() and await page.evaluate("history.length") == 1:
                await page.close()
            else:
                await page.go_back(timeout=0, wait_until="commit")
        case "click":
            element = await _element(page, call.ref.strip() or text)
            await element.click(timeout=wait, no_wait_after=True)
        case "press":
            if call.ref.strip():
                await (await _element(page, call.ref)).focus(timeout=wait)
            await page.keyboard.press(_keys(text))
        case "type":
            element = await _element(page, call.ref)
            if await element.evaluate("element => element.tagName", timeout=wait) == "SELECT":
                await _pick(element, text.strip())
            else:
                await element.fill(text, timeout=wait)


async def _element(page: Page, written: str) -> Locator:
    """Find an element by its ref or, as models often try, its label, text or CSS selector."""
    name = well_formed(written).strip()
    if ref := _REF.fullmatch(name):
        choices = [page.locator(f"aria-ref={ref[1]}")]
    else:
        ways = (page.get_by_label, page.get_by_placeholder, page.get_by_text)
        choices = [way(name, exact=True) for way in ways]
        if line := _ROLE.fullmatch(name):  # copied from the snapshot
            choices.append(page.get_by_role(cast(Any, line[1]), name=line[2], exact=True))
        choices += [page.locator(f"css={name}"), *(way(name) for way in ways)]
    for choice in choices:
        try:
            count = await choice.count()
        except Error:  # not a selector, or a ref from another page
            continue
        if count > 1:
            raise ToolError(f"{count} elements match {name}. Use a ref from the snapshot.")
        if count:
            return choice
    raise ToolError(f"The page has no {name} now. Take a snapshot and use a ref from it.")


async def _pick(select: Locator, written: str) -> None:
    """Select an option by its label or value, in any letter case."""
    options = await select.evaluate("each => [...each.options].map(o => [o.label, o.value])")
    exact = (at for at, names in enumerate(options) if written in names)
    alike = (at for at, names in enumerate(options) if written.lower() in map(str.lower, names))
    if (index := next(exact, next(alike, None))) is None:
        labels = one_line(", ".join(label for label, _ in options), 400)
        raise ToolError(f"There is no option {one_line(written)}. The options: {labels}")
    await select.select_option(index=index, timeout=ELEMENT_MILLISECONDS)


def _keys(written: str) -> str:
    """Normalise a key combination, since Playwright knows `Control+a` and not `ctrl + a`."""
    keys = (key.strip() for key in written.split("+"))
    return "+".join(_KEYS.get(re.sub(r"[ _]", "", key.lower()), key) for key in keys)
