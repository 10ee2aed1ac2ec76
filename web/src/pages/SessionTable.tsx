import { Link } from "react-router";
import { sessionPath } from "../api/routes";
import type { Schemas } from "../api/types";
import { ago, count, duration, fixed, lastPart, moment, oneLine } from "../format";
import { Outcome } from "../ui/parts";
import { Table } from "../ui/Table";

type Row = Schemas["SessionRow"];

/** What a session does now, or else how its last turn ended. */
export const standing = (status: string, state: Row["state"]) =>
  state === "running" || state === "waiting" ? state : status;

/** A session's `none` also covers those that changed nothing, so it gets no label. */
export const checksOf = ({ checks }: Schemas["Evidence"]) =>
  (({ passed: "passed", failed: "failing", none: undefined }) as const)[checks];

function Score({ rating, score }: Row) {
  const of = rating ?? score;
  if (!of) return "–";
  const mean = fixed((of.correctness + of.completeness + of.code_quality + of.efficiency) / 4);
  return rating ? (
    <b className="toned" data-tone="magenta" title="Rated by a person">
      ★ {mean}
    </b>
  ) : (
    <span className="muted" title="The automatic score">
      auto {mean}
    </span>
  );
}

export function SessionTable({ sessions }: { sessions: Row[] }) {
  return (
    <Table
      label="Sessions"
      rows={sessions}
      name={(row) => row.id}
      columns={[
        {
          head: "Session",
          kind: "wide",
          cell: (row) => (
            <>
              <Link className="title" to={sessionPath(row.id)}>
                {oneLine(row.prompt, 110) || row.id}
              </Link>
              <p className="muted">
                {[lastPart(row.project), lastPart(row.model), row.local ? "" : row.host]
                  .filter(Boolean)
                  .map((each) => oneLine(each))
                  .join(" · ")}
              </p>
            </>
          ),
        },
        {
          head: "Outcome",
          cell: (row) => (
            <Outcome outcome={standing(row.status, row.state)} checks={checksOf(row.evidence)} />
          ),
        },
        { head: "Score", kind: "number", cell: (row) => <Score {...row} /> },
        {
          head: "Tokens",
          kind: "number",
          cell: (row) => count(row.prompt_tokens + row.completion_tokens),
        },
        { head: "Worked", kind: "number", cell: (row) => duration(row.seconds) },
        {
          head: "Active",
          kind: "number",
          cell: (row) => (
            <span className="muted" title={moment(row.updated)}>
              {row.updated ? ago(row.updated) : "–"}
            </span>
          ),
        },
      ]}
    />
  );
}
