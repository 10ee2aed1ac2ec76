import { Link } from "react-router";
import { sessionPath } from "../api/routes";
import { Chart } from "../charts/Chart";
import { count, duration, oneLine, percent, plural, share, whole } from "../format";
import { Badge, Panel, Rate, Stat } from "../ui/parts";
import { Empty } from "../ui/states";
import { Table } from "../ui/Table";
import { daily, ReportPage, type Report } from "./report";

const CHARTED = 10;

function Use({ report: { total, tools, by_day } }: { report: Report }) {
  return (
    <>
      <dl className="stats">
        <Stat
          label="Calls"
          value={whole(total.calls)}
          note={`to ${plural(tools.length, "tool")}`}
        />
        <Stat
          label="Failed"
          tone="red"
          value={percent(total.failure_rate)}
          note="not counting refusals"
        />
        <Stat
          label="Repaired"
          tone="violet"
          value={percent(total.repair_rate)}
          note="malformed, and put right"
        />
        <Stat
          label="Refused"
          tone="yellow"
          value={whole(tools.reduce((sum, tool) => sum + tool.refused, 0))}
          note="by you, a rule or a hook"
        />
      </dl>
      <div className="columns">
        <Panel title="Calls by tool" note={tools.length > CHARTED && `the ${CHARTED} most used`}>
          <Chart
            label="Calls by tool"
            kind="bars"
            format={count}
            points={tools.slice(0, CHARTED).map(({ name, calls, failures, refused }) => ({
              at: name,
              worked: calls - failures - refused,
              failures,
              refused,
            }))}
            series={[
              { key: "worked", label: "worked", tone: "cyan" },
              { key: "failures", label: "failed", tone: "red" },
              { key: "refused", label: "refused", tone: "yellow" },
            ]}
          />
        </Panel>
        <Panel title="Failures and repairs" note="share of a day's calls" tone="red">
          <Chart
            label="Failures and repairs a day"
            kind="lines"
            format={percent}
            points={daily(by_day, (day) =>
              day.calls ? { failed: day.failure_rate, repaired: day.repair_rate } : {},
            )}
            series={[
              { key: "failed", label: "failed", tone: "red" },
              { key: "repaired", label: "repaired", tone: "violet" },
            ]}
          />
        </Panel>
      </div>
      <Panel title="Each tool">
        <Table
          label="Each tool"
          rows={tools}
          most={15}
          columns={[
            {
              head: "Tool",
              kind: "wide",
              cell: (tool) => <span className="mono toned">{oneLine(tool.name)}</span>,
            },
            { head: "Calls", kind: "number", cell: (tool) => whole(tool.calls) },
            {
              head: "Failed",
              kind: "number",
              cell: (tool) => <Rate share={tool.failure_rate} tone="red" />,
            },
            {
              head: "Repaired",
              kind: "number",
              cell: (tool) => <Rate share={tool.repair_rate} tone="violet" />,
            },
            { head: "Refused", kind: "number", cell: (tool) => whole(tool.refused) },
            {
              head: "Mean time",
              kind: "number",
              cell: (tool) => duration(share(tool.seconds, tool.calls)),
            },
          ]}
        />
      </Panel>
    </>
  );
}

function Failures({ failures }: { failures: Report["failures"] }) {
  return (
    <Panel title="Commonest failures" tone="red">
      <Table
        label="Commonest failures"
        rows={failures}
        columns={[
          {
            head: "From",
            cell: (failure) => <Badge tone="red">{oneLine(failure.source, 30)}</Badge>,
          },
          {
            head: "Message",
            kind: "wide",
            cell: (failure) => (
              <Link to={sessionPath(failure.example)} title="Open a session that has it">
                {oneLine(failure.message, 300)}
              </Link>
            ),
          },
          { head: "Times", kind: "number", cell: (failure) => whole(failure.count) },
          { head: "Sessions", kind: "number", cell: (failure) => whole(failure.sessions) },
        ]}
      />
    </Panel>
  );
}

export function Tools() {
  return (
    <ReportPage title="Tools">
      {(report) => (
        <>
          {report.tools.length ? (
            <Use report={report} />
          ) : (
            <Empty title="No tool was called">
              Ask the agent to read or change something, or choose a longer period.
            </Empty>
          )}
          {report.failures.length > 0 && <Failures failures={report.failures} />}
        </>
      )}
    </ReportPage>
  );
}
