/** What happened in one task of a run. */
import { useMemo } from "react";
import { Link, useParams, useSearchParams } from "react-router";
import { useTask } from "../../api/routes";
import type { Schemas } from "../../api/types";
import { count, duration, oneLine } from "../../format";
import { Diff } from "../../timeline/Diff";
import type { Event } from "../../timeline/events";
import { Output } from "../../timeline/Output";
import { tell } from "../../timeline/story";
import { Timeline } from "../../timeline/Timeline";
import { Facts, Heading, Panel } from "../../ui/parts";
import { Loaded } from "../../ui/states";
import { Verdict } from "./Verdict";

type Task = Schemas["TaskRecord"];

function Steps({ task: { events, output, answer } }: { task: Task }) {
  const { entries } = useMemo(() => tell(events as Event[], []), [events]);
  return (
    <Panel title="Steps">
      {entries.length ? (
        <Timeline entries={entries} />
      ) : (
        <Output text={output || answer || "None were recorded."} lines={40} />
      )}
    </Panel>
  );
}

function Summary({ task: { result, prompt, check_output, diff } }: { task: Task }) {
  const { tokens_read: read, tokens_written: written } = result;
  return (
    <>
      <div className="columns">
        <Panel title="Prompt" tone="magenta">
          <Output className="words" text={prompt || "None was recorded."} lines={20} />
        </Panel>
        <Panel title="Attempt" tone="blue">
          <Facts
            of={{
              Kind: oneLine(result.kind),
              Model: oneLine(result.model ?? ""),
              "Ended as": oneLine(result.outcome ?? ""),
              Time: duration(result.seconds),
              Tokens: read != null && `${count(read)} read · ${count(written)} written`,
            }}
          />
        </Panel>
      </div>
      {check_output.trim() && (
        <Panel title="Check output" tone={result.failure ? "red" : "green"}>
          <Output text={check_output} lines={40} />
        </Panel>
      )}
      <Panel title="Changes">
        {diff ? <Diff text={diff} /> : <p className="muted">No file was changed.</p>}
      </Panel>
    </>
  );
}

export default function Task() {
  const { run = "", "*": name = "" } = useParams();
  const [parameters, setParameters] = useSearchParams();
  const agent = parameters.get("agent") ?? "";
  const query = useTask(run, name, agent);
  return (
    <>
      <p className="small">
        {agent ? (
          <button className="plain" onClick={() => setParameters({})}>
            ← Back to the task
          </button>
        ) : (
          <Link to={`/evaluation?${new URLSearchParams({ run })}`}>← Back to {oneLine(run)}</Link>
        )}
      </p>
      <Heading title={`${agent && "Sub-agent of "}${oneLine(name)}`}>
        {query.data && <Verdict result={query.data.result} />}
      </Heading>
      <Loaded query={query}>
        {(task) => (
          <>
            {!agent && <Summary task={task} />}
            <Steps key={agent} task={task} />
          </>
        )}
      </Loaded>
    </>
  );
}
