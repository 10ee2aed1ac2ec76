/** The frames that entries share. */
import { createContext, use, type ReactNode } from "react";
import { clock, moment } from "../format";
import type { Tone } from "../ui/parts";
import type { Image } from "./events";

/** Whether the entry is the one that a link points to. */
export const IsTarget = createContext(false);

const reveal = (element: HTMLElement | null) => element?.scrollIntoView();

export function Item(props: { mark: string; tone: Tone; major?: boolean; children: ReactNode }) {
  const isTarget = use(IsTarget);
  return (
    <li
      className={props.major ? "entry major" : "entry"}
      data-tone={props.tone}
      aria-current={isTarget || undefined}
      ref={isTarget ? reveal : undefined}
    >
      <span className="mark" aria-hidden>
        {props.mark}
      </span>
      <div className="stack">{props.children}</div>
    </li>
  );
}

export function Head(props: { name: string; about?: string; time?: number; children?: ReactNode }) {
  return (
    <div className="head">
      <b>{props.name}</b>
      {props.about && <span className="about">{props.about}</span>}
      {props.children}
      {!!props.time && (
        <time className="end" title={moment(props.time)}>
          {clock(props.time)}
        </time>
      )}
    </div>
  );
}

export function Images({ images }: { images?: Image[] }) {
  return images?.map(
    ({ media_type, base64 }, at) =>
      /^image\/(png|jpeg|gif|webp)$/.test(media_type) && (
        <img
          key={at}
          src={`data:${media_type};base64,${base64}`}
          alt="What the model was shown"
          loading="lazy"
        />
      ),
  );
}
