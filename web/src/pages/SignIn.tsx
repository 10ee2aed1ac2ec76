import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { ApiError, signIn } from "../api/http";
import { Field, Heading, Panel } from "../ui/parts";
import { Problem } from "../ui/states";

export function SignIn() {
  const [pasted, setPasted] = useState("");
  const check = useMutation({
    mutationFn: async () => {
      const bearer =
        new URLSearchParams(pasted.split("#")[1]).get("token")?.trim() ?? pasted.trim();
      await signIn(bearer).catch((error: unknown) => {
        throw error instanceof ApiError && error.status === 401
          ? new Error("That is not this server's token. Copy the whole link.")
          : error;
      });
    },
  });
  return (
    <>
      <Heading title="Sign in" />
      <Panel title="This browser is signed out">
        <p>
          Open the link that <code>kthulu serve</code> printed when it started, or paste it here.
        </p>
        <form
          className="stack"
          onSubmit={(event) => {
            event.preventDefault();
            check.mutate();
          }}
        >
          <Field label="Link or token">
            <input
              type="password"
              autoFocus
              required
              autoComplete="off"
              value={pasted}
              onChange={(event) => setPasted(event.target.value)}
            />
          </Field>
          <Problem error={check.error} />
          <div>
            <button className="primary" disabled={check.isPending}>
              Sign in
            </button>
          </div>
        </form>
        <p className="muted small">
          The token is <code>KTHULU_API_TOKEN</code>, or else in the file <code>token</code> in{" "}
          <code>KTHULU_HOME</code>.
        </p>
      </Panel>
    </>
  );
}
