import { useMutation } from "@tanstack/react-query";
import { useId, useRef } from "react";
import { Link, useNavigate } from "react-router";
import { cache, remove, usePermissions, withdraw } from "../../api/routes";
import type { Schemas } from "../../api/types";
import { count, duration, literal, moment, oneLine, percent, share } from "../../format";
import { Facts, OUTCOME_TONES, Panel } from "../../ui/parts";
import { Problem } from "../../ui/states";

function Delete({ id }: { id: string }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const title = useId();
  const navigate = useNavigate();
  const deletion = useMutation({
    mutationFn: () => remove(id),
    onSuccess: async () => {
      cache.removeQueries({
        predicate: ({ queryKey }) => String(queryKey[0]).startsWith("/sessions"),
      });
      await navigate("/sessions", { replace: true });
    },
  });
  return (
    <div>
      <button data-tone="red" onClick={() => dialog.current?.showModal()}>
        Delete session
      </button>
      <dialog ref={dialog} aria-labelledby={title} data-tone="red">
        <div className="stack">
          <h2 id={title}>Delete this session?</h2>
          <p>
            Its log, its sub-agents' logs and its rating are removed for good. The project's files
            stay as they are.
          </p>
          <Problem error={deletion.error} />
          <div className="row">
            <button onClick={() => dialog.current?.close()}>Keep it</button>
            <button
              className="primary"
              disabled={deletion.isPending}
              onClick={() => deletion.mutate()}
            >
              Delete for good
            </button>
          </div>
        </div>
      </dialog>
    </div>
  );
}

export function About({
  session,
  deletable,
}: {
  session: Schemas["SessionDetail"];
  deletable: boolean;
}) {
  const { project, model, prompt_tokens: read, cached_tokens: cached } = session;
  const like = (name: string, value: string) =>
    value && (
      <Link to={`/sessions?${new URLSearchParams({ [name]: value })}`}>{oneLine(value)}</Link>
    );
  return (
    <Panel title="Session">
      <Facts
        of={{
          Project: like("project", project),
          Folder: session.folder !== project && oneLine(session.folder),
          Model: like("model", model),
          Machine: !session.local && oneLine(session.host),
          Started: session.started > 0 && moment(session.started),
          Worked: session.seconds > 0 && duration(session.seconds),
          Tokens: `${count(read)} in · ${count(session.completion_tokens)} out`,
          Cached: cached > 0 && percent(share(cached, read)),
          Id: session.id,
        }}
      />
      {deletable && <Delete id={session.id} />}
    </Panel>
  );
}

export function Permissions({ session }: { session: string }) {
  const { data, refetch } = usePermissions(session);
  const withdrawal = useMutation({
    mutationFn: (rule: string) => withdraw(session, rule),
    onSuccess: () => refetch(),
  });
  if (!data?.allow.length) return null;
  return (
    <Panel title="Always allowed" note="in this project" tone="yellow">
      {data.allow.map((rule) => (
        <p key={rule} className="row small">
          <code>{literal(rule)}</code>
          <button
            className="plain end"
            aria-label={`Withdraw ${rule}`}
            disabled={withdrawal.isPending}
            onClick={() => withdrawal.mutate(rule)}
          >
            Withdraw
          </button>
        </p>
      ))}
      <Problem error={withdrawal.error} />
    </Panel>
  );
}

export function Agents({ agents, current }: { agents: Schemas["Agent"][]; current: string }) {
  if (!agents.length) return null;
  return (
    <Panel title="Sub-agents" tone="violet">
      <ul className="steps small">
        {agents.map(({ id, prompt, status }) => (
          <li key={id} data-tone={OUTCOME_TONES[status] ?? "muted"}>
            <span className="toned" role="img" aria-label={status} title={status}>
              ◆
            </span>
            {id === current ? (
              <b>{oneLine(prompt, 60)}</b>
            ) : (
              <Link to={`?${new URLSearchParams({ agent: id })}`}>{oneLine(prompt, 60) || id}</Link>
            )}
          </li>
        ))}
      </ul>
    </Panel>
  );
}
