/** Filters live in the URL, so that a view can be bookmarked and Back returns to it. */
import { useState } from "react";
import { useLocation, useSearchParams } from "react-router";
import { useReport } from "../api/routes";
import { lastPart, oneLine } from "../format";
import { Field } from "../ui/parts";

export const DAY_MS = 86_400_000;
export const isoDay = (milliseconds: number) => new Date(milliseconds).toISOString().slice(0, 10);

const PERIODS = { "1": "Today (UTC)", "7": "7 days", "30": "30 days", "90": "90 days" };

export function useParameter(name: string) {
  const [parameters, setParameters] = useSearchParams();
  const set = (value: string, replace = false) => {
    // From the address itself: a timer may hold this function while another filter changes.
    const next = new URLSearchParams(location.search);
    next.delete("page");
    if (value) next.set(name, value);
    else next.delete(name);
    setParameters(next, { replace, preventScrollReset: name !== "page" });
  };
  return [parameters.get(name) ?? "", set] as const;
}

function firstOf(days: string): string | undefined {
  return /^[1-9]\d{0,3}$/.test(days) ? isoDay(Date.now() - (Number(days) - 1) * DAY_MS) : undefined;
}

/** What `Scope` has selected, as the API takes it. */
export function useScope() {
  return {
    since: firstOf(useParameter("days")[0]),
    model: useParameter("model")[0],
    project: useParameter("project")[0],
  };
}

export const SCOPED_PAGES = ["/", "/sessions", "/tools"];

/** The query string of the scope that was last chosen, which outlasts pages that have none. */
export function useLastScope(): string {
  const { pathname, search } = useLocation();
  const [last, setLast] = useState("");
  if (!SCOPED_PAGES.includes(pathname)) return last;
  const kept = [...new URLSearchParams(search)].filter(([name]) =>
    ["days", "project", "model"].includes(name),
  );
  const scope = kept.length ? `?${new URLSearchParams(kept)}` : "";
  if (scope !== last) setLast(scope);
  return scope;
}

export function Choice(props: {
  label: string;
  name: string;
  any?: string;
  options: Record<string, string>;
}) {
  const [value, set] = useParameter(props.name);
  const options = Object.entries({ ...(value && { [value]: value }), ...props.options });
  return (
    <Field label={props.label}>
      <select value={value} onChange={(event) => set(event.target.value)}>
        <option value="">{props.any ?? "All"}</option>
        {options.map(([key, label]) => (
          <option key={key} value={key}>
            {oneLine(label, 80)}
          </option>
        ))}
      </select>
    </Field>
  );
}

/** Each key with its shortest name that no other shares. */
export function named(groups: { key: string }[] = []): Record<string, string> {
  const keys = groups.map(({ key }) => key).filter(Boolean);
  const uses = new Map<string, number>();
  for (const name of keys.map(lastPart)) uses.set(name, (uses.get(name) ?? 0) + 1);
  return Object.fromEntries(
    keys.map((key) => [key, uses.get(lastPart(key)) === 1 ? lastPart(key) : key]),
  );
}

export function Scope() {
  const known = useReport({}).data;
  return (
    <>
      <Choice label="Period" name="days" any="All time" options={PERIODS} />
      <Choice label="Project" name="project" options={named(known?.by_project)} />
      <Choice label="Model" name="model" options={named(known?.by_model)} />
    </>
  );
}
