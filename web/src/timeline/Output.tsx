/** Text of any size: its beginning shows, and the rest on request, a piece at a time. */
import { useState, type ReactNode } from "react";
import { literal, plural } from "../format";

const LINES_A_STEP = 500;
const CHARACTERS_A_LINE = 200;

/** Where the first `lines` end. A very long line counts as several. */
function endOf(text: string, lines: number): number {
  let end = -1;
  for (let line = 0; line < lines && end < text.length; line++) {
    const next = text.indexOf("\n", end + 1);
    end = next < 0 ? text.length : next;
  }
  return Math.min(end, lines * CHARACTERS_A_LINE);
}

function amount(text: string): string {
  let lines = 0;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) lines++;
  return lines > 1 ? plural(lines, "line") : plural(text.length, "character");
}

function download(text: string) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  link.download = "output.txt";
  link.click();
  URL.revokeObjectURL(link.href);
}

interface Props {
  text: string;
  lines?: number;
  className?: string;
  /** Draws the part that shows. */
  draw?: (text: string) => ReactNode;
}

export function Output({ text, lines = 6, className = "output", draw }: Props) {
  const [most, setMost] = useState(lines);
  const body = text.trimEnd();
  // A button that hides two lines takes as much room as they do.
  const end = endOf(body, most + 2) === body.length ? body.length : endOf(body, most);
  const shown = literal(body.slice(0, end));
  if (!body) return null;
  return (
    <div className={className}>
      {draw ? draw(shown) : <pre>{shown}</pre>}
      {(end < body.length || most > lines) && (
        <div className="more">
          {end < body.length && (
            <button className="plain" onClick={() => setMost(most + LINES_A_STEP)}>
              Show more ({amount(body.slice(end))} left)
            </button>
          )}
          {most > lines && (
            <>
              <button className="plain" onClick={() => setMost(lines)}>
                Show less
              </button>
              <button className="plain" onClick={() => download(text)}>
                Download all
              </button>
            </>
          )}
        </div>
      )}
    </div>
  );
}

/** What is folded away is not drawn until it is opened. */
export function Fold({
  summary,
  children,
  opened = false,
}: {
  summary: ReactNode;
  children: ReactNode;
  opened?: boolean;
}) {
  const [open, setOpen] = useState(opened);
  return (
    <details className="fold" open={opened} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{summary}</summary>
      {open && <div className="stack">{children}</div>}
    </details>
  );
}
