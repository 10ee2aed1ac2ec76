/** What stands in for content that is not there. Each says what to do next. */
import type { UseQueryResult } from "@tanstack/react-query";
import { Component, useEffect, useState, type ReactNode } from "react";

/** A message of the server's, in which commands stand between backticks. */
export function Said({ text }: { text: string }) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? <code key={at}>{part}</code> : part));
}

export function Empty({ title, children }: { title: string; children: ReactNode }) {
  return (
    <div className="state">
      <strong>{title}</strong>
      <p>{children}</p>
    </div>
  );
}

export function Loading() {
  return (
    <div className="loading" role="status">
      Loading…
    </div>
  );
}

export function Problem({ error }: { error: Error | null }) {
  return (
    error && (
      <p className="alert" role="alert" data-tone="red">
        <Said text={error.message} />
      </p>
    )
  );
}

export function Warnings({ of }: { of: readonly string[] }) {
  return of.map((text) => (
    <p key={text} className="alert" data-tone="yellow">
      <Said text={text} />
    </p>
  ));
}

/** The answer to the previous filter stays this long, so that a quick change does not blink. */
const PLACEHOLDER_MS = 400;

/** Is true once `condition` has held for `milliseconds`. */
function useLasting(condition: boolean, milliseconds: number): boolean {
  const [lasted, setLasted] = useState(false);
  useEffect(() => {
    if (!condition) return;
    const timer = setTimeout(() => setLasted(true), milliseconds);
    return () => {
      clearTimeout(timer);
      setLasted(false);
    };
  }, [condition, milliseconds]);
  return condition && lasted;
}

/** Shows a query's data. When a refresh fails, the last data stays, with a warning. */
export function Loaded<Data>(props: {
  query: UseQueryResult<Data>;
  children: (data: Data) => ReactNode;
}) {
  const { data, error, errorUpdateCount, refetch, isPlaceholderData } = props.query;
  const outdated = useLasting(isPlaceholderData, PLACEHOLDER_MS);
  // A query forgets its error while it tries again, which would make the page blink.
  const [failure, setFailure] = useState(error);
  if (error && error !== failure) setFailure(error);
  if (data !== undefined && !outdated) {
    return (
      <>
        {error && (
          <p className="alert" role="alert" data-tone="yellow">
            This may be out of date. <Said text={error.message} />
          </p>
        )}
        {props.children(data)}
      </>
    );
  }
  if (!failure || !errorUpdateCount) return <Loading />;
  return (
    <div className="state" role="alert" data-tone="red">
      <strong>This could not be loaded</strong>
      <p>
        <Said text={failure.message} />
      </p>
      <button onClick={() => void refetch()}>Try again</button>
    </div>
  );
}

/** Keeps a part that cannot be drawn from taking the page with it. */
export class Contained extends Component<{ instead: ReactNode; children: ReactNode }> {
  state = { failed: false };

  static getDerivedStateFromError() {
    return { failed: true };
  }

  render() {
    return this.state.failed ? this.props.instead : this.props.children;
  }
}
