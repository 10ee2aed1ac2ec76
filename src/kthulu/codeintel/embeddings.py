"""Embeds chunks as vectors, so that a search also finds synonyms."""

import os
from pathlib import Path
from sqlite3 import Connection

import numpy as np
from numpy.typing import NDArray

from kthulu.protocol.errors import KthuluError
from kthulu.protocol.text import one_line

MAX_TOKENS = 128
"""Only this many tokens of a chunk are embedded, since its start says the most."""
BATCH = 32


class Embedder:
    def __init__(self, weights: Path, tokenizer: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        import onnxruntime
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the language model needs the other cores
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
            self._tokenizer = Tokenizer.from_file(str(tokenizer))
        except Exception as error:  # neither library has a narrower base class
            raise KthuluError(
                f"Cannot load the embedding model in {tokenizer.parent}: {one_line(str(error))}. "
                "Delete that folder, or set search.model to another."
            ) from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self.name = f"{weights} {weights.stat().st_size}"

    def embed(self, text: str) -> NDArray[np.float32]:
        ids = np.array([self._tokenizer.encode(text[: MAX_TOKENS * 12]).ids], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
        inputs = {each.name: known[each.name] for each in self._session.get_inputs()}
        states = self._session.run(None, inputs)[0]
        mean = states.reshape(-1, states.shape[-1]).mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean), np.float32)

    def fill(self, db: Connection) -> None:
        """Embed the chunks that have no vector yet, the project's own code first."""
        db.execute(
            "DELETE FROM vectors WHERE model != ? OR digest NOT IN (SELECT digest FROM chunks)",
            (self.name,),
        )
        waiting = db.execute(
            "SELECT c.id FROM chunks c JOIN files f ON f.id = c.file "
            "WHERE digest NOT IN (SELECT digest FROM vectors) ORDER BY f.aside, c.id"
        ).fetchall()
        words = (
            "SELECT digest, w.title, w.body FROM chunks c JOIN chunk_words w ON w.rowid = c.id "
            "WHERE c.id = ?"
        )
        for at in range(0, len(waiting), BATCH):
            rows = [row for id in waiting[at : at + BATCH] for row in db.execute(words, id)]
            made = [
                (digest, self.name, self.embed(f"{title}: {body}").astype(np.float16).tobytes())
                for digest, title, body in rows
            ]
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", made)

    def nearest(self, db: Connection, query: str, count: int) -> list[tuple[int, float]]:
        """Return the nearest chunks with their cosine similarity, the nearest first."""
        wanted, best = self.embed(query), list[tuple[int, float]]()
        rows = db.execute(
            "SELECT id, vector FROM vectors JOIN chunks USING (digest) WHERE model = ?",
            (self.name,),
        )
        while page := rows.fetchmany(4096):
            vectors = np.frombuffer(b"".join(vector for _, vector in page), np.float16)
            cosines = vectors.reshape(len(page), -1).astype(np.float32) @ wanted
            best += ((page[at][0], float(cosines[at])) for at in np.argsort(-cosines)[:count])
        return sorted(best, key=lambda pair: -pair[1])[:count]
