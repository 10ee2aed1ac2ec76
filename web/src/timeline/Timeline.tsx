/** A list of entries. Only a page of them is drawn, so a session may be of any length. */
import { useRef, useState, type ReactNode } from "react";
import { plural, whole } from "../format";
import { Contained } from "../ui/states";
import { Asides, Raw } from "./Asides";
import { Happening } from "./Happening";
import { IsTarget, Item } from "./Item";
import { Fold } from "./Output";
import type { Entry } from "./story";

export const PAGE = 200;

interface Props {
  entries: Entry[];
  /** Work that began after this `seq` and has not ended still runs. */
  runsAfter?: number;
  /** The `seq` of an event to open at and to mark. */
  target?: number;
  /** What follows the last entry. */
  children?: ReactNode;
}

function holds(entry: Entry, seq?: number): boolean {
  if (entry.kind === "undone") return entry.entries.some((each) => holds(each, seq));
  return !!seq && entry.kind === "single" && (entry.seq === seq || entry.end?.seq === seq);
}

function Undone({ entries, target }: Props) {
  const events = entries.flatMap((entry) => (entry.kind === "single" ? [entry.event] : []));
  const some = (type: string, noun: string) => {
    const n = events.filter((event) => event.type === type).length;
    return n && plural(n, noun);
  };
  const held = [
    some("user_message", "prompt"),
    some("assistant_message", "answer"),
    some("tool_call", "call"),
    some("verification", "check"),
  ];
  return (
    <Item mark="↶" tone="yellow">
      <Fold
        opened={entries.some((each) => holds(each, target))}
        summary={[
          <span key="" className="toned">
            Taken back
          </span>,
          ...held.filter(Boolean).map((words) => ` · ${words}`),
        ]}
      >
        <div className="undone">
          <Timeline entries={entries} target={target} />
        </div>
      </Fold>
    </Item>
  );
}

function Row({ entry, runsAfter, target }: { entry: Entry; runsAfter: number; target?: number }) {
  if (entry.kind === "asides")
    return (
      <Contained instead={null}>
        <Asides events={entry.events} />
      </Contained>
    );
  if (entry.kind === "undone") return <Undone entries={entry.entries} target={target} />;
  const { event, end, asked, waited, reverted, checks } = entry;
  const since =
    event.type === "child_started" && event.background && runsAfter < Infinity ? 0 : runsAfter;
  return (
    <Contained
      instead={
        <Item mark="?" tone="muted">
          <Raw event={event} />
        </Item>
      }
    >
      <IsTarget value={holds(entry, target)}>
        <Happening
          event={event}
          end={end}
          running={!end && event.seq > since}
          waiting={!!asked && !asked.end}
          waited={waited}
          reverted={reverted}
          checks={checks}
        />
      </IsTarget>
    </Contained>
  );
}

export function Timeline({ entries, runsAfter = Infinity, target, children }: Props) {
  const frame = useRef<HTMLDivElement>(null);
  const [chosen, setChosen] = useState(() => {
    const at = entries.findIndex((entry) => holds(entry, target));
    // With Infinity, the last page moves on as the session does.
    return at < 0 ? Infinity : Math.max(at - PAGE / 2, 0);
  });
  const last = Math.max(entries.length - PAGE, 0);
  const first = Math.min(chosen, last);

  const go = (to: number, block: ScrollLogicalPosition) => {
    setChosen(to >= last ? Infinity : Math.max(to, 0));
    frame.current?.focus({ preventScroll: true });
    requestAnimationFrame(() => frame.current?.scrollIntoView({ block }));
  };
  const where = (
    <span className="label">
      {whole(first + 1)}–{whole(first + PAGE)} of {whole(entries.length)}
    </span>
  );
  return (
    <div className="stack" ref={frame} tabIndex={-1}>
      {first > 0 && (
        <p className="row">
          <button onClick={() => go(0, "start")}>Beginning</button>
          <button onClick={() => go(first - PAGE, "end")}>Earlier</button>
          {where}
        </p>
      )}
      <ol className="timeline">
        {entries.slice(first, first + PAGE).map((entry) => (
          <Row key={entry.seq} entry={entry} runsAfter={runsAfter} target={target} />
        ))}
        {first === last && children}
      </ol>
      {first < last && (
        <p className="row">
          <button onClick={() => go(first + PAGE, "start")}>Later</button>
          <button onClick={() => go(last, "end")}>End</button>
          {where}
        </p>
      )}
    </div>
  );
}
