/** Server-sent events through fetch, since an EventSource cannot send the token. */
import { ApiError, request, type Query } from "./http";

/** The server speaks every 10 s. A connection may die without a sign, as when a laptop sleeps. */
const SILENCE_MS = 35_000;

/** Yields the messages of each piece that arrives, until the stream ends or breaks. */
export async function* messages(
  path: string,
  query: Query,
  signal: AbortSignal,
): AsyncGenerator<unknown[]> {
  const silence = new AbortController();
  const watch = () => setTimeout(() => silence.abort(), SILENCE_MS);
  let timer = watch();
  try {
    const response = await request(path, {
      query,
      signal: AbortSignal.any([signal, silence.signal]),
    });
    if (!response.body) throw new ApiError("The server sent no events.", 0);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let begun = "";
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
      clearTimeout(timer);
      timer = watch();
      // Only the new piece is searched: one line may hold many megabytes.
      const end = piece.value.lastIndexOf("\n") + 1;
      const lines = end ? (begun + piece.value.slice(0, end)).split("\n") : [];
      begun = (end ? "" : begun) + piece.value.slice(end);
      yield lines
        .filter((line) => line.startsWith("data:"))
        .map((line): unknown => JSON.parse(line.slice(5)));
    }
  } finally {
    clearTimeout(timer);
    silence.abort();
  }
}
