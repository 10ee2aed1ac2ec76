"""The part of an HTML page that is worth a local model's time, as Markdown."""

import logging
import re
import warnings
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

_NOISE_TAGS = {"title", "script", "style", "template", "svg", "nav", "footer", "button", "iframe"}
_NOISE_ROLES = ("navigation", "search", "banner", "contentinfo")
_MARK = "\ue000"
_CELLS = ("td", "th")
_ENDS = {"li": ("li",), "tr": (*_CELLS, "tr")}
_ENDS |= dict.fromkeys(_CELLS, _CELLS) | dict.fromkeys(("dt", "dd"), ("dt", "dd"))
_BLOCKS = re.compile(r"p|h[1-6]|pre|div|table|[uod]l|section|blockquote")
_BOMS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")
_WESTERN = re.compile(r"(?:iso.?8859.?1|latin.?1|(?:us.)?ascii)", re.IGNORECASE)

logging.getLogger("bs4").addHandler(logging.NullHandler())  # or it writes on the user's screen


class _Element(Tag):
    def find_parent(self, name: Any = None, *rest: Any, **named: Any) -> Tag | None:
        """The converter asks this of every element, and the library builds a filter each time."""
        if rest or named or not isinstance(name, str):
            return super().find_parent(name, *rest, **named)
        parent = self.parent
        while parent is not None and parent.name != name:
            parent = parent.parent
        return parent


class _Page(BeautifulSoup):
    """HTML lets some end tags be left out, which Python's parser does not know."""

    def handle_starttag(self, name: str, *rest: Any, **named: Any) -> Tag | None:
        if name in _ENDS or _BLOCKS.fullmatch(name):
            while self.currentTag and self.currentTag.name in ("p", *_ENDS.get(name, ())):
                self.endData()
                self.popTag()
        return super().handle_starttag(name, *rest, **named)


class _Converter(MarkdownConverter):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._numbers: dict[int, int] = {}
        """This has the next number of each ordered list, by the list's id."""

    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return str(el.get("alt") or "")

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """Only a first row gets a rule, but the library searches the cells of every row."""
        if any(isinstance(each, Tag) for each in el.previous_siblings):
            return f"|{text}\n"
        return str(super().convert_tr(el, text, parent_tags))  # type: ignore[misc]

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        """Counts as it goes. The library counts all earlier items again for each one."""
        bullet = "- "
        if el.parent and el.parent.name == "ol":
            start = str(el.parent.get("start"))
            number = self._numbers.get(id(el.parent), int(start) if start.isdecimal() else 1)
            bullet, self._numbers[id(el.parent)] = f"{number}. ", number + 1
        text = re.sub(r"\n(?=.)", "\n" + " " * len(bullet), text.strip())
        return f"{bullet}{text}\n" if text else "\n"


def markdown(html: bytes, encoding: str | None, url: str, fragment: str) -> str:
    """Convert a page, starting at the element that `fragment` names if it has one."""
    with warnings.catch_warnings(action="ignore"):  # they would land on the user's screen
        page = _Page(
            html,
            "html.parser",
            from_encoding=_encoding(html, encoding),
            element_classes={Tag: _Element},
            store_line_numbers=False,
        )
    title = page.title.get_text(strip=True) if page.title else ""
    _remove_noise(page)
    articles = page.find_all("article")
    marked_main = page.find(lambda tag: "main" in (tag.name, tag.get("role")))
    main = marked_main or (articles[0] if len(articles) == 1 else page)
    for link in main.find_all("a", href=True):
        href = str(link["href"])
        link.attrs = {}
        with suppress(ValueError):
            if not href.startswith(("#", "javascript:", "data:")):
                link["href"] = urljoin(url, href)
    if fragment and (start := main.find(id=fragment)):
        start.insert_before(_MARK)
    converter = _Converter(
        heading_style="atx",
        escape_underscores=False,
        escape_asterisks=False,
        code_language_callback=_language,
    )
    try:
        text = converter.convert_soup(main)
    except RecursionError:  # tags that are never closed nest without end
        text = main.get_text("\n")
    before, marked, text = text.rpartition(_MARK)
    text = re.sub(r"\n\s*\n\s*\n", "\n\n", text).strip()
    if marked and before.strip():
        return f"[From #{fragment} on]\n{text}"
    return f"# {title}\n\n{text}" if title and text and text[0] != "#" else text


def _remove_noise(page: Tag) -> None:
    """Goes by position, since a tag that removes itself first searches all its siblings."""
    waiting = [page]
    while waiting:
        for index, child in reversed(list(enumerate(waiting.pop().contents))):
            if isinstance(child, Tag) and _is_noise(child):
                child.extract(_self_index=index)
            elif isinstance(child, Tag):
                waiting.append(child)


def _is_noise(tag: Tag) -> bool:
    role, classes = tag.get("role"), tag.get_attribute_list("class")
    return (
        tag.name in _NOISE_TAGS
        or role in _NOISE_ROLES
        or (tag.has_attr("hidden") and role != "tabpanel")
        or "linenos" in classes
        or (tag.name == "a" and "headerlink" in classes)
    )


def _encoding(html: bytes, sent: str | None) -> str | None:
    """Choose as a browser does: BOM, header, then `<meta>`. Latin-1 means Windows-1252."""
    if html.startswith(_BOMS):
        return EncodingDetector.strip_byte_order_mark(html)[1]
    name = sent or EncodingDetector.find_declared_encoding(html, is_html=True) or "utf-8"
    return "windows-1252" if _WESTERN.fullmatch(name) else name


def _language(block: Tag) -> str:
    near = [block, *block.select("code")[:1], *block.find_parents(limit=2)]
    names = " ".join(name for each in near for name in each.get_attribute_list("class") if name)
    found = re.search(r"\b(?:language|highlight|lang)-([\w+#]+)", names)
    return found[1] if found else ""
