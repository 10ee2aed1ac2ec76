/** Numbers, times and names as people read them. */

const NONE = "–";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const moments = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const clocks = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const days = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  timeZone: "UTC",
});

type Maybe = number | null | undefined;

export const whole = (n: Maybe) => (n == null ? NONE : n.toLocaleString("en"));
export const count = (n: Maybe) => (n == null ? NONE : compact.format(n));
export const fixed = (n: Maybe, digits = 1) => (n == null ? NONE : n.toFixed(digits));
export const share = (part: number, all: number) => (all ? part / all : null);
export const plural = (n: number, noun: string) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

export function percent(n: Maybe): string {
  if (n == null) return NONE;
  return n > 0 && n < 0.005 ? "<1%" : n < 1 && n >= 0.995 ? ">99%" : `${Math.round(n * 100)}%`;
}

export function duration(seconds: Maybe): string {
  if (seconds == null) return NONE;
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const memory = (mib: number) =>
  mib < 1024 ? `${mib} MiB` : `${(mib / 1024).toFixed(1)} GiB`;

/** A log may hold any number, and a formatter throws at one that is no date. */
function dated(format: Intl.DateTimeFormat, milliseconds: number): string {
  return Number.isNaN(new Date(milliseconds).getTime()) ? NONE : format.format(milliseconds);
}

export const moment = (seconds: number) => dated(moments, seconds * 1000);
export const clock = (seconds: number) => dated(clocks, seconds * 1000);
export const day = (iso: string) => dated(days, Date.parse(iso));

export function ago(seconds: number): string {
  const passed = Date.now() / 1000 - seconds;
  if (passed < 60) return "just now";
  if (passed < 3600) return `${Math.floor(passed / 60)} min ago`;
  if (passed < 86_400) return `${Math.floor(passed / 3600)} h ago`;
  return passed < 7 * 86_400 ? `${Math.floor(passed / 86_400)} d ago` : moment(seconds);
}

/** A folder or a hub id without what leads to it. */
export const lastPart = (path: string) => path.split("/").findLast(Boolean) ?? path;

// eslint-disable-next-line no-control-regex
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/** Shows the characters that would hide or reorder text, as in a command to approve. */
export function literal(text: string): string {
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, (character) => {
    const code = character.charCodeAt(0);
    if (code < 0x20) return String.fromCharCode(0x2400 + code);
    return `⟨U+${code.toString(16).toUpperCase().padStart(4, "0")}⟩`;
  });
}

export function oneLine(text: string, most = 200): string {
  const line = literal(text.slice(0, most).replace(/\s+/g, " ").trim());
  return text.length > most ? `${line}…` : line;
}
