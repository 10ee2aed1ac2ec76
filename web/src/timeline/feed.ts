/** A session's log as it grows. */
import { useEffect, useState } from "react";
import { ApiError } from "../api/http";
import { sessionPath } from "../api/routes";
import { messages } from "../api/stream";
import type { Schemas } from "../api/types";
import { percent } from "../format";
import type { Event } from "./events";

type Message = Event | ({ type: "live" } & Schemas["Live"]) | { type: "deleted" };

/** What streams, until a stored event repeats it. */
export interface Draft {
  text: string;
  thinking: string;
  activity: string;
}

export interface Feed {
  events: Event[];
  draft: Draft;
  /** Absent until the stored events have arrived. */
  live?: Schemas["Live"];
  reconnecting: boolean;
  /** Why nothing more will come. */
  ended?: string;
}

const BLANK: Draft = { text: "", thinking: "", activity: "" };
const START: Feed = { events: [], draft: BLANK, reconnecting: false };
const DRAW_MS = 80;
const RETRY_MS = 1500;

function drafted(draft: Draft, event: Event): Draft {
  switch (event.type) {
    case "token":
      return { ...draft, text: draft.text + event.text, activity: "" };
    case "thinking":
      return { ...draft, thinking: draft.thinking + event.text, activity: "" };
    case "progress": {
      const part = event.total ? ` ${percent((event.done ?? 0) / event.total)}` : "";
      return { ...draft, activity: event.finished ? "" : event.activity + part };
    }
    case "child_activity":
      return { ...draft, activity: `${event.name}: ${event.activity}` };
    case "assistant_message":
    case "retry":
    case "turn_complete":
      return BLANK;
    default:
      return { ...draft, activity: "" };
  }
}

function grown(feed: Feed, batch: Message[]): Feed {
  const next = { ...feed };
  const stored: Event[] = [];
  for (const message of batch) {
    if (message.type === "live") Object.assign(next, { live: message, reconnecting: false });
    else if (message.type === "deleted") next.ended = "This session was deleted.";
    else {
      next.draft = drafted(next.draft, message);
      if (message.seq > 0) stored.push(message);
    }
  }
  return stored.length ? { ...next, events: feed.events.concat(stored) } : next;
}

/**
 * Follows until `signal`, resuming after the last stored event. A hidden tab lets go, since a
 * browser has only six connections to a server.
 */
async function follow(id: string, agent: string, show: (feed: Feed) => void, signal: AbortSignal) {
  let feed = START;
  let timer = 0;
  let connection = new AbortController();
  const update = (next: Feed) => {
    feed = next;
    timer ||= setTimeout(() => {
      timer = 0;
      if (!signal.aborted) show(feed);
    }, DRAW_MS);
  };
  document.addEventListener("visibilitychange", () => connection.abort(), { signal });

  while (!signal.aborted && !feed.ended) {
    connection = new AbortController();
    const over = AbortSignal.any([signal, connection.signal]);
    if (!document.hidden) {
      try {
        const query = { agent, after: feed.events.at(-1)?.seq };
        for await (const batch of messages(`${sessionPath(id)}/stream`, query, over)) {
          update(grown(feed, batch as Message[]));
        }
      } catch (error) {
        if (error instanceof ApiError && [400, 404, 422].includes(error.status))
          update({ ...feed, ended: error.message });
      }
      // The next stream begins with the draft so far.
      update({ ...feed, draft: BLANK, reconnecting: !over.aborted });
    }
    if (!over.aborted) {
      await new Promise((resolve) => {
        over.addEventListener("abort", resolve);
        setTimeout(resolve, RETRY_MS);
      });
    }
  }
}

/** The component that calls this needs a `key` of the session and the agent. */
export function useFeed(id: string, agent: string): Feed {
  const [feed, setFeed] = useState(START);
  useEffect(() => {
    const leaving = new AbortController();
    void follow(id, agent, setFeed, leaving.signal);
    return () => leaving.abort();
  }, [id, agent]);
  return feed;
}
