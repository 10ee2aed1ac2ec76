import { useEffect, useRef } from "react";
import { Link, useLocation } from "react-router";
import { useSessions } from "../api/routes";
import { plural, whole } from "../format";
import { Field, Heading, OUTCOMES, Panel } from "../ui/parts";
import { Loaded } from "../ui/states";
import { Choice, Scope, useParameter, useScope } from "./filters";
import { NoSessions } from "./report";
import { SessionTable } from "./SessionTable";

const PAGE = 25;
const TYPING_MS = 250;

function Search() {
  const [words, setWords] = useParameter("q");
  const input = useRef<HTMLInputElement>(null);
  const timer = useRef(0);

  useEffect(() => {
    if (input.current && !timer.current) input.current.value = words;
  }, [words]);

  useEffect(() => {
    const pressed = (event: KeyboardEvent) => {
      if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
      event.preventDefault();
      input.current?.focus();
    };
    addEventListener("keydown", pressed);
    return () => {
      removeEventListener("keydown", pressed);
      clearTimeout(timer.current);
    };
  }, []);

  return (
    <Field label="Search" grows>
      <input
        ref={input}
        type="search"
        placeholder="Words in prompts and answers   ( / )"
        aria-keyshortcuts="/"
        onChange={({ target }) => {
          clearTimeout(timer.current);
          timer.current = setTimeout(() => {
            timer.current = 0;
            setWords(target.value, true);
          }, TYPING_MS);
        }}
      />
    </Field>
  );
}

export function Sessions() {
  const [number, setPage] = useParameter("page");
  const page = /^[1-9]\d{0,6}$/.test(number) ? Number(number) : 1;
  const offset = (page - 1) * PAGE;
  const filtered = !!useLocation().search;
  const query = useSessions({
    ...useScope(),
    q: useParameter("q")[0].trim(),
    status: useParameter("status")[0],
    rated: useParameter("rated")[0],
    limit: PAGE,
    offset,
  });
  return (
    <>
      <Heading title="Sessions" />
      <search className="filters">
        <Search />
        <Choice
          label="Outcome"
          name="status"
          options={Object.fromEntries(OUTCOMES.map((each) => [each, each]))}
        />
        <Choice label="Rating" name="rated" options={{ true: "Rated", false: "Not rated" }} />
        <Scope />
      </search>
      <Loaded query={query}>
        {({ sessions, total }) =>
          sessions.length ? (
            <Panel
              title={plural(total, "session")}
              note={filtered && <Link to="/sessions">Clear the filters</Link>}
            >
              <SessionTable sessions={sessions} />
              {total > PAGE && (
                <nav className="row" aria-label="Pages">
                  <span className="label">
                    Page {whole(page)} of {whole(Math.ceil(total / PAGE))}
                  </span>
                  <button
                    className="end"
                    disabled={page === 1}
                    onClick={() => setPage(page > 2 ? String(page - 1) : "")}
                  >
                    Newer
                  </button>
                  <button
                    disabled={offset + PAGE >= total}
                    onClick={() => setPage(String(page + 1))}
                  >
                    Older
                  </button>
                </nav>
              )}
            </Panel>
          ) : (
            <NoSessions />
          )
        }
      </Loaded>
    </>
  );
}
