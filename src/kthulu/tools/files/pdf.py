"""Reads a PDF as text, extracting only the pages that are shown."""

import io

from kthulu.protocol.errors import ToolError
from kthulu.protocol.text import well_formed

MAX_PAGES = 100
"""This limits one call, which pages without text would otherwise never fill."""


def is_pdf(data: bytes) -> bool:
    return data[:1024].lstrip(b"\xef\xbb\xbf \r\n").startswith(b"%PDF-")


def read_pdf(name: str, data: bytes, offset: int, limit: int, budget: int) -> str:
    """`offset` and `limit` count pages."""
    import logging

    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it would write on the user's screen
    try:
        reader = PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):
            raise ToolError(f"{name} needs a password. Ask the user for an unlocked copy.")
        total = len(reader.pages)
        first = max(total + offset + 1 if offset < 0 else offset, 1)
        if first > total:
            raise ToolError(f"{name} has only {total} pages; in a PDF, offset counts pages.")
        wanted = min(limit, MAX_PAGES) if limit > 0 else MAX_PAGES
        pages: list[str] = []
        for number in range(first, min(first + wanted, total + 1)):
            text = reader.pages[number - 1].extract_text().strip()
            page = f"[Page {number} of {total}]\n{text or '(No text: it may be a scan.)'}"
            budget -= len(page) + 2
            if pages and budget < 0:
                break
            pages.append(page)
    except ToolError:
        raise
    except Exception as error:  # a damaged file can make pypdf raise nearly anything
        raise ToolError(f"{name} cannot be read as a PDF: {error}") from None
    if (following := first + len(pages)) <= total:
        pages.append(f"[Go on with offset={following}; in a PDF it counts pages.]")
    return well_formed("\n\n".join(pages))
