import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { useNavigate } from "react-router";
import { sessionPath, start, useAbout } from "../api/routes";
import type { Schemas } from "../api/types";
import { Field, Heading, Panel } from "../ui/parts";
import { Empty, Loaded, Problem } from "../ui/states";
import { ModeChoice, PromptBox, type Mode } from "./session/controls";
import { useUnsent } from "./session/hooks";

function Form({ about }: { about: Schemas["About"] }) {
  const navigate = useNavigate();
  const [prompt, setPrompt] = useUnsent("new");
  const [folder, setFolder] = useState(about.folders[0]);
  const [mode, setMode] = useState<Mode>("act");
  const begin = useMutation({
    mutationFn: start,
    onSuccess: ({ id }) => {
      setPrompt("");
      return navigate(sessionPath(id));
    },
  });
  const ready = !!prompt.trim() && !begin.isPending;
  return (
    <Panel title="Task" note={about.model && `for ${about.model}`}>
      <form
        className="stack"
        onSubmit={(event) => {
          event.preventDefault();
          if (ready) begin.mutate({ prompt, folder, mode });
        }}
      >
        <Field label="Prompt">
          <PromptBox
            autoFocus
            rows={6}
            placeholder="What do you want done?"
            value={prompt}
            onChange={(event) => setPrompt(event.target.value)}
          />
        </Field>
        <Field label="Folder">
          <input
            className="mono"
            required
            list="folders"
            value={folder}
            onChange={(event) => setFolder(event.target.value)}
          />
        </Field>
        <datalist id="folders">
          {about.folders.map((each) => (
            <option key={each} value={each} />
          ))}
        </datalist>
        <p className="muted small">It must be in or below {about.folders.join(" or ")}.</p>
        <div className="row">
          <ModeChoice mode={mode} choose={setMode} />
          <span className="muted small end">
            <kbd>Enter</kbd> starts, <kbd>Shift</kbd>+<kbd>Enter</kbd> begins a line
          </span>
          <button className="primary" disabled={!ready}>
            Start
          </button>
        </div>
        <Problem error={begin.error} />
      </form>
    </Panel>
  );
}

export function NewSession() {
  return (
    <>
      <Heading title="New session" />
      <Loaded query={useAbout()}>
        {(about) =>
          about.folders.length ? (
            <Form about={about} />
          ) : (
            <Empty title="No folder is open to sessions">
              Start <code>kthulu serve</code> in a project's folder, or name one with{" "}
              <code>--folder</code>.
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}
