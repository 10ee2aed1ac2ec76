"""Compares a converted model with its original: token ids, and the next token's probabilities.

    python benchmarks/conversion.py FOLDER URL

FOLDER holds the original, and URL is a llama-server that has loaded the GGUF file.
"""

import sys
from pathlib import Path

import httpx2
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PLACES = 12
SAMPLES = (
    "def mean(values):\n    if not values:\n        raise ValueError('empty')\n"
    "    return sum(values)",
    "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n"
    "<|im_start|>assistant\nThe capital",
)


def main(folder: str, url: str) -> None:
    def post(route: str, **body: object) -> dict:
        return httpx2.post(f"{url}/{route}", json=body, timeout=600, trust_env=False).json()

    tokenizer = AutoTokenizer.from_pretrained(folder)
    root = Path(__file__).parent.parent
    texts = [path.read_text() for path in (*root.glob("docs/*.md"), *root.glob("src/*/core/*.py"))]
    texts += [*SAMPLES, "Grüße, 你好 🙂 1234567 don't\r\n\t<think></think><tool_call>"]
    theirs = [tokenizer(text).input_ids for text in texts]
    ours = [post("tokenize", content=text, add_special=True)["tokens"] for text in texts]
    same = sum(a == b for a, b in zip(theirs, ours, strict=True))
    print(
        f"Token ids: {same} of {len(texts)} texts are the same ({sum(map(len, theirs)):,} tokens)"
    )

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    agree, gaps = 0, []
    for text in SAMPLES:
        ids = tokenizer(text).input_ids
        with torch.no_grad():
            expected = model(torch.tensor([ids])).logits[0].float().softmax(-1)
        for end in range(len(ids) - PLACES + 1, len(ids) + 1):
            reply = post("completion", prompt=ids[:end], n_predict=1, n_probs=20, temperature=0)
            top = reply["completion_probabilities"][0]["top_logprobs"]
            best = int(expected[end - 1].argmax())
            agree += top[0]["id"] == best
            got = next((torch.tensor(t["logprob"]).exp() for t in top if t["id"] == best), 0)
            gaps.append(abs(float(got - expected[end - 1, best])))
    print(f"Likeliest next token: the same at {agree} of {len(gaps)} places")
    print(f"Its probability differs by {sum(gaps) / len(gaps):.3f} on average")


if __name__ == "__main__":
    main(*sys.argv[1:])
