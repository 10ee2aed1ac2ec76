import { Chart } from "../charts/Chart";
import { count, duration, oneLine, percent, plural, share, whole } from "../format";
import { Panel, Rate, Stat } from "../ui/parts";
import { Empty } from "../ui/states";
import { Table } from "../ui/Table";
import { Failures } from "./Failures";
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
          note={`${whole(total.failed_calls)} of ${whole(total.calls)}`}
        />
        <Stat
          label="Repaired"
          tone="violet"
          value={percent(total.repair_rate)}
          note={plural(total.repaired_calls, "malformed call")}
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
            points={tools
              .slice(0, CHARTED)
              .map(({ name, calls, failures, refused, interrupted }) => ({
                at: name,
                worked: calls - failures - refused - interrupted,
                failures,
                refused,
                interrupted,
              }))}
            series={[
              { key: "worked", label: "worked", tone: "cyan" },
              { key: "failures", label: "failed", tone: "red" },
              { key: "refused", label: "refused", tone: "yellow" },
              { key: "interrupted", label: "interrupted", tone: "violet" },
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
              cell: (tool) => <Rate part={tool.failures} of={tool.calls} tone="red" />,
            },
            {
              head: "Repaired",
              kind: "number",
              cell: (tool) => <Rate part={tool.repaired} of={tool.calls} tone="violet" />,
            },
            { head: "Refused", kind: "number", cell: (tool) => whole(tool.refused) },
            { head: "Interrupted", kind: "number", cell: (tool) => whole(tool.interrupted) },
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
          <Failures title="Commonest failures" tone="red" rows={report.failures} />
          <Failures title="Commonest refusals" tone="yellow" rows={report.refusals} />
        </>
      )}
    </ReportPage>
  );
}
