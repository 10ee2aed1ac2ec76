import { Link } from "react-router";
import { sessionPath, useDevices } from "../api/routes";
import type { Schemas } from "../api/types";
import { duration, memory, oneLine, whole } from "../format";
import { Badge, Heading, Legend, Meter, Panel, type Tone } from "../ui/parts";
import { Empty, Loaded, Said } from "../ui/states";
import { Table } from "../ui/Table";

type Status = NonNullable<Schemas["Devices"]["status"]>;

const TONES: Partial<Record<string, Tone>> = {
  held: "green",
  working: "green",
  waiting: "yellow",
  loading: "blue",
  leaving: "red",
};

const state = (name = "idle") => <Badge tone={TONES[name] ?? "muted"}>{name}</Badge>;
const spread = (mib: Record<string, number> = {}) =>
  Object.entries(mib)
    .map(([device, size]) => `${memory(size)} ${device}`)
    .join(", ") || "–";

function Device({ device }: { device: Status["devices"][number] }) {
  const parts = [
    { label: "leased", mib: device.leased_mib, tone: "cyan" },
    { label: "held by others", mib: device.strangers_mib, tone: "magenta" },
  ] as const;
  return (
    <Panel title={device.id} note={device.name}>
      <p className="muted">
        <b className="figure">{memory(device.free_mib)}</b> free of {memory(device.total_mib)}
      </p>
      <Meter tall parts={parts.map(({ mib, tone }) => ({ share: mib / device.total_mib, tone }))} />
      <Legend
        of={parts.map(({ label, mib, tone }) => ({ label: `${memory(mib)} ${label}`, tone }))}
      />
    </Panel>
  );
}

function Leases(props: { title: string; leases: Status["leases"]; none: string; tone?: Tone }) {
  return (
    <Panel title={props.title} tone={props.tone}>
      {props.leases.length ? (
        <Table
          label={props.title}
          rows={props.leases}
          columns={[
            { head: "Holder", kind: "wide", cell: (lease) => oneLine(lease.holder) || lease.id },
            { head: "Kind", cell: (lease) => lease.kind },
            { head: "Priority", cell: (lease) => lease.priority },
            { head: "State", cell: (lease) => state(lease.state) },
            { head: "Memory", kind: "number", cell: (lease) => spread(lease.memory_mib) },
            { head: "For", kind: "number", cell: (lease) => duration(Math.max(lease.seconds, 1)) },
          ]}
        />
      ) : (
        <p className="muted small">{props.none}</p>
      )}
    </Panel>
  );
}

function Running({ status }: { status: Status }) {
  return (
    <>
      <div className="columns">
        {status.devices.map((device) => (
          <Device key={device.id} device={device} />
        ))}
      </div>
      <Leases title="Leases" leases={status.leases} none="No lease is held." />
      <Leases title="Queue" tone="yellow" leases={status.queue} none="Nobody waits for memory." />
      {status.models.length > 0 && (
        <Panel title="Models" tone="magenta">
          <Table
            label="Models"
            rows={status.models}
            columns={[
              {
                head: "Model",
                kind: "wide",
                cell: (model) => (
                  <>
                    {oneLine(model.name)}
                    <p className="muted">{model.where}</p>
                  </>
                ),
              },
              { head: "State", cell: (model) => state(model.state) },
              { head: "Open requests", kind: "number", cell: (model) => whole(model.requests) },
              { head: "Window", kind: "number", cell: (model) => whole(model.window) },
              { head: "Slots", kind: "number", cell: (model) => whole(model.slots) },
              { head: "Restarts", kind: "number", cell: (model) => whole(model.restarts) },
              { head: "Uses", kind: "number", cell: (model) => spread(model.measured_mib) },
            ]}
          />
        </Panel>
      )}
      {status.sessions.length > 0 && (
        <Panel title="Sessions on these models" tone="violet">
          <Table
            label="Sessions on these models"
            rows={status.sessions}
            columns={[
              {
                head: "Session",
                cell: ({ session }) => <Link to={sessionPath(session)}>{oneLine(session)}</Link>,
              },
              { head: "Model", kind: "wide", cell: ({ model }) => oneLine(model) },
              { head: "Priority", cell: ({ priority }) => priority },
              { head: "State", cell: ({ working }) => state(working ? "working" : "idle") },
            ]}
          />
        </Panel>
      )}
    </>
  );
}

export function Devices() {
  return (
    <>
      <Heading title="Devices and leases" />
      <Loaded query={useDevices()}>
        {({ status, problem }) =>
          status ? (
            <Running status={status} />
          ) : problem ? (
            <Empty title="The boss cannot be read">
              <Said text={problem} />
            </Empty>
          ) : (
            <Empty title="The boss is not running">
              It shares out this machine's model memory, and starts by itself when a session or a
              training run needs some. To keep it running, use <code>kthulu boss serve</code>.
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}
