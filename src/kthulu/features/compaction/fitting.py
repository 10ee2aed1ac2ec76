"""Makes texts fit a number of tokens. What is cut goes to a file that the model can read."""

from collections.abc import Callable, Sequence

from kthulu.core.tokens import fair_limit, text_tokens

Save = Callable[[str], str]
"""This saves a text whole, and returns a few words on how to get it back."""

MIN_TOKENS = 150
"""A text cut to fewer tokens would be little but the pointer to its file."""


def clipped(text: str, tokens: float, gap: str = " … ") -> str:
    """Keeps both ends of a text, since a request or an error often comes last."""
    if (size := text_tokens(text)) <= tokens:
        return text
    half = len(text) // 2
    while half and size > tokens:  # the ends may be denser than the whole
        half = int(half * max(tokens, 0) / size * 0.98)
        size = text_tokens(text[:half] + gap + text[len(text) - half :])
    return text[:half] + gap + text[len(text) - half :]


def fit_all(texts: Sequence[str], tokens: float, save: Save) -> list[str]:
    """Fits the texts in `tokens` by cutting only the longest, all to the same size."""
    sizes = [text_tokens(text) for text in texts]
    most = fair_limit(sizes, tokens)
    return [
        text if size <= most else clipped(text, most, f"\n[The middle is left out; {save(text)}]\n")
        for text, size in zip(texts, sizes, strict=True)
    ]


def drop_middle(texts: Sequence[str], tokens: float, save: Save) -> list[str]:
    """Keeps the first text and as many of the last as fit, if not all can have a share."""
    costs = [min(text_tokens(text), MIN_TOKENS) + 4 for text in texts]
    if len(texts) < 3 or sum(costs) <= tokens:
        return list(texts)
    start, tokens = len(texts) - 1, tokens - costs[0] - costs[-1] - MIN_TOKENS // 2
    while start > 2 and (tokens := tokens - costs[start - 1]) >= 0:
        start -= 1
    gap = "\n\n".join(texts[1:start])
    return [texts[0], f"[{start - 1} more are left out; {save(gap)}]", *texts[start:]]


def latest(lines: Sequence[str], tokens: float) -> list[str]:
    start = len(lines)
    while start and (tokens := tokens - text_tokens(lines[start - 1]) - 1) >= 0:
        start -= 1
    return list(lines[start:])
