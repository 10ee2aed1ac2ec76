/** The commonest failures or refusals. Each leads to the events that it stands for. */
import { Link } from "react-router";
import { sessionPath, useOccurrences } from "../api/routes";
import type { Schemas } from "../api/types";
import { moment, oneLine, plural, whole } from "../format";
import { Fold } from "../timeline/Output";
import { Badge, Panel, refusal, type Tone } from "../ui/parts";
import { Loaded } from "../ui/states";
import { Table } from "../ui/Table";
import { useScope } from "./filters";

type Failure = Schemas["Failure"];

const MOST_PLACES = 200;

function eventPath({ session, agent, seq }: Schemas["Occurrence"]): string {
  const query = new URLSearchParams({ ...(agent && { agent }), at: String(seq) });
  return `${sessionPath(session)}?${query}`;
}

function Occurrences({ of: { source, message, refused } }: { of: Failure }) {
  const query = useOccurrences({ ...useScope(), source, message, refused, limit: MOST_PLACES });
  return (
    <Loaded query={query}>
      {({ occurrences }) => (
        <ul className="occurrences stack">
          {occurrences.map((each) => (
            <li key={eventPath(each)}>
              <Link to={eventPath(each)}>{oneLine(each.prompt, 80) || each.session}</Link>
              <p className="muted">
                {[moment(each.time), each.agent && "in a sub-agent", plural(each.count, "time")]
                  .filter(Boolean)
                  .join(" · ")}
                {!refused && ` · ${oneLine(each.text, 300)}`}
              </p>
            </li>
          ))}
          {occurrences.length === MOST_PLACES && (
            <li className="muted">These are the latest. Filter to reach the others.</li>
          )}
        </ul>
      )}
    </Loaded>
  );
}

export function Failures({ title, tone, rows }: { title: string; tone: Tone; rows: Failure[] }) {
  if (!rows.length) return null;
  return (
    <Panel title={title} note="each with its latest example" tone={tone}>
      <Table
        label={title}
        rows={rows}
        name={({ refused, source, message }) => [refused, source, message].join()}
        columns={[
          {
            head: "Message",
            kind: "wide",
            cell: (row) => (
              <>
                <Link className="title" to={eventPath(row.latest)}>
                  {oneLine(row.latest.text, 300) || "No message"}
                </Link>
                {row.count > row.latest.count && (
                  <Fold summary={`in ${plural(row.sessions, "session")}`}>
                    <Occurrences of={row} />
                  </Fold>
                )}
              </>
            ),
          },
          {
            head: "From",
            cell: ({ source, refused }) => (
              <>
                <Badge tone={tone}>{oneLine(source, 30)}</Badge> {refused && refusal(refused)}
              </>
            ),
          },
          { head: "Times", kind: "number", cell: (row) => whole(row.count) },
          { head: "Sessions", kind: "number", cell: (row) => whole(row.sessions) },
        ]}
      />
    </Panel>
  );
}
