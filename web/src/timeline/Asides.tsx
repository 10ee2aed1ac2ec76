/** What passes between Kthulu and the model, folded away. Unknown kinds land here too. */
import { oneLine, plural, whole } from "../format";
import type { Event } from "./events";
import { Images, Item } from "./Item";
import { Fold, Output } from "./Output";
import { Contained } from "../ui/states";

const NOUNS: Partial<Record<string, string>> = {
  setup: "model setup",
  note: "note",
  exchange: "side exchange",
  checkpoint_created: "checkpoint",
  planned: "plan record",
  unreadable: "unreadable line",
};

export function Raw({ event }: { event: Event }) {
  return <Part label={event.type} text={JSON.stringify(event, null, 2)} />;
}

function Part({ label, text }: { label: string; text: string }) {
  return (
    <div>
      <p className="label">{oneLine(label)}</p>
      <Output text={text} lines={12} />
    </div>
  );
}

function Aside({ event }: { event: Event }) {
  switch (event.type) {
    case "setup": {
      const { name, window, driver = "native" } = event.profile;
      return (
        <Part
          label={`System prompt · ${name} · ${whole(window)} tokens · ${driver}`}
          text={event.system}
        />
      );
    }
    case "note":
      return (
        <>
          <Part label={`Note to the model · ${event.topic ?? ""}`} text={event.text} />
          <Images images={event.images} />
        </>
      );
    case "exchange": {
      const shared = event.shared
        ? `, after ${plural(event.shared, "message")} of the one before`
        : "";
      const sent = event.request.messages.map(({ role, content }) => `[${role}]\n${content}`);
      return (
        <>
          <Part label={`Request${shared}`} text={sent.join("\n\n")} />
          <Part label="Reply" text={event.text} />
        </>
      );
    }
    case "checkpoint_created":
      return (
        <p className="aside">
          Checkpoint <code>{oneLine(event.id)}</code>
        </p>
      );
    default:
      return <Raw event={event} />;
  }
}

export function Asides({ events }: { events: Event[] }) {
  const counts = new Map<string, number>();
  for (const { type } of events) {
    const noun = NOUNS[type] ?? oneLine(type, 40).replaceAll("_", " ");
    counts.set(noun, (counts.get(noun) ?? 0) + 1);
  }
  return (
    <Item mark="·" tone="muted">
      <Fold summary={[...counts].map(([noun, n]) => (n > 1 ? plural(n, noun) : noun)).join(", ")}>
        {events.map((event) => (
          <Contained key={event.seq} instead={<Raw event={event} />}>
            <Aside event={event} />
          </Contained>
        ))}
      </Fold>
    </Item>
  );
}
