"""A `tokenizer.json`, as GGUF spells it."""

import json
import re
from pathlib import Path

import gguf
from gguf import TokenType

from kthulu.protocol.errors import UsageError
from kthulu.protocol.messages import Json


def read_json(path: Path) -> Json:
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise UsageError(f"{path} is missing. Name a whole model, or a GGUF build.") from None
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise UsageError(f"{path} is not a JSON object. Get the file again.")
    return value


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    pieces = bool(tokenizer["model"].get("byte_fallback"))  # it came from SentencePiece
    tokens, kinds = [f"[PAD{id}]" for id in range(size)], [TokenType.UNUSED] * size
    for token, id in tokenizer["model"]["vocab"].items():
        is_byte = pieces and re.fullmatch(r"<0x[0-9A-F]{2}>", token)
        tokens[id], kinds[id] = token, TokenType.BYTE if is_byte else TokenType.NORMAL
    for added in tokenizer.get("added_tokens", ()):
        if added["id"] < size:
            tokens[added["id"]] = added["content"]
            kinds[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    writer.add_tokenizer_model("llama" if pieces else "gpt2")
    writer.add_tokenizer_pre("default" if pieces else _pre_tokenizer(tokenizer))
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    if pieces:  # their ids are in the order of merging
        writer.add_token_scores([-float(id) for id in range(size)])
    special = gguf.SpecialVocab(folder, load_merges=not pieces, n_vocab=size)
    special.add_special_token.setdefault("bos", pieces)
    special.add_to_gguf(writer, quiet=True)


def _pre_tokenizer(tokenizer: Json) -> str:
    """Return llama.cpp's name for the pre-tokenizer. A wrong one would silently garble text."""
    given = tokenizer.get("pre_tokenizer") or {}
    steps = given.get("pretokenizers", [given])
    shape = [step.get("type") for step in steps]
    if shape == ["Digits", "ByteLevel"]:
        return "smollm"
    if shape == ["ByteLevel"]:
        return "gpt-2"
    if shape == ["Split", "ByteLevel"]:
        pattern = steps[0]["pattern"].get("Regex", "")
        for digits, name in ((r"\p{N}{1,3}", "llama-bpe"), (r"\p{N}", "qwen2")):
            if rf"[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}|" in pattern:
                return name
    raise UsageError("This model's tokenizer cannot be converted. Name a GGUF build of it instead.")
