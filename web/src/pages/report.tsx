/** What the pages of analytics share. */
import type { ReactNode } from "react";
import { Link, useLocation } from "react-router";
import { useReport } from "../api/routes";
import type { Schemas } from "../api/types";
import { day } from "../format";
import { Heading } from "../ui/parts";
import { Empty, Loaded } from "../ui/states";
import { DAY_MS, isoDay, Scope, useScope } from "./filters";

export type Report = Schemas["Report"];
export type Figures = Schemas["Figures"];

const MOST_DAYS = 366;

/** A point for each day, idle ones too, so that a gap looks like one. */
export function daily(
  days: Figures[],
  figures: (day: Figures) => Record<string, number | null | undefined>,
) {
  const active = new Map(days.map((each) => [each.key, each]));
  const last = Date.parse(days.at(-1)?.key ?? "");
  const first = Math.max(Date.parse(days[0]?.key ?? ""), last - (MOST_DAYS - 1) * DAY_MS);
  const points = [];
  for (let time = first; time <= last; time += DAY_MS) {
    const found = active.get(isoDay(time));
    points.push({ at: day(isoDay(time)), ...(found && figures(found)) });
  }
  return points;
}

export function NoSessions() {
  const { pathname, search } = useLocation();
  return search ? (
    <Empty title="No session matches">
      <Link to={pathname}>Clear the filters</Link> to see them all.
    </Empty>
  ) : (
    <Empty title="No sessions yet">
      Run <code>kthulu</code> in a project and its sessions appear here, or{" "}
      <Link to="/new">start one now</Link>.
    </Empty>
  );
}

export function ReportPage({
  title,
  children,
}: {
  title: string;
  children: (report: Report) => ReactNode;
}) {
  return (
    <>
      <Heading title={title}>
        <search className="filters">
          <Scope />
        </search>
      </Heading>
      <Loaded query={useReport(useScope())}>
        {(report) => (report.total.sessions ? children(report) : <NoSessions />)}
      </Loaded>
    </>
  );
}
