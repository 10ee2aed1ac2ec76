/** A question of the model's own, which takes a choice or words, and allows nothing. */
import { useMutation } from "@tanstack/react-query";
import { useState } from "react";
import { answer } from "../../api/routes";
import type { Schemas } from "../../api/types";
import { literal } from "../../format";
import { Panel } from "../../ui/parts";
import { Problem } from "../../ui/states";
import { useTooEarly } from "./hooks";

export function ModelQuestion(props: {
  session: string;
  question: NonNullable<Schemas["Live"]["question"]>;
}) {
  const { id = "", question, choices = [] } = props.question;
  const [words, setWords] = useState("");
  const reply = useMutation({
    mutationFn: (reason: string) => answer(props.session, id, { allowed: true, reason }),
  });
  const disabled = useTooEarly(props.question.wait_seconds) || reply.isPending || reply.isSuccess;
  return (
    <div className="question" data-tone="yellow">
      <Panel title="The agent asks">
        <pre role="alert">{literal(question)}</pre>
        <form
          className="row"
          onSubmit={(event) => {
            event.preventDefault();
            reply.mutate(words);
          }}
        >
          {choices.map((choice, at) => (
            <button
              key={at}
              type="button"
              className="wraps"
              disabled={disabled}
              onClick={() => reply.mutate(choice)}
            >
              {literal(choice)}
            </button>
          ))}
          <input
            aria-label="Your answer"
            placeholder="Answer in your own words"
            value={words}
            onChange={(event) => setWords(event.target.value)}
          />
          <button className="primary" disabled={disabled || !words.trim()}>
            Answer
          </button>
        </form>
        <Problem error={reply.error} />
      </Panel>
    </div>
  );
}
