import { useEffect, useEffectEvent, useMemo, useRef } from "react";
import { Link, useParams, useSearchParams } from "react-router";
import { refreshSession, useSession } from "../../api/routes";
import type { Schemas } from "../../api/types";
import { oneLine } from "../../format";
import { useFeed, type Draft } from "../../timeline/feed";
import { Steps } from "../../timeline/Happening";
import { Item } from "../../timeline/Item";
import { Markdown } from "../../timeline/Markdown";
import { tell } from "../../timeline/story";
import { PAGE, Timeline } from "../../timeline/Timeline";
import { Heading, Outcome, Panel } from "../../ui/parts";
import { Empty, Loaded, Loading, Said } from "../../ui/states";
import { checksOf, standing } from "../SessionTable";
import { About, Agents, Permissions } from "./About";
import { Composer, Question, Undelivered } from "./controls";
import { ModelQuestion } from "./ModelQuestion";
import { Rating } from "./Rating";

const NEAR_THE_END = 120;
const MARGIN = 12;

/**
 * While `active`, keeps the element's end in view, unless the reader has scrolled away from it.
 * A new `question` brings it back.
 */
function useFollowing(active: boolean, question?: string) {
  const ref = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const element = ref.current;
    if (!element || !active) return;
    const below = () => element.getBoundingClientRect().bottom + MARGIN - innerHeight;
    let [following, top] = [true, scrollY];
    const scrolled = () => {
      following = below() < NEAR_THE_END || (following && scrollY >= top);
      top = scrollY;
    };
    const growth = new ResizeObserver(() => {
      if (following && below() > 0) scrollBy(0, below());
    });
    growth.observe(element);
    addEventListener("scroll", scrolled);
    return () => {
      growth.disconnect();
      removeEventListener("scroll", scrolled);
    };
  }, [active, question]);
  return ref;
}

function Writing({ draft }: { draft: Draft }) {
  const doing =
    draft.activity || (draft.text ? "Writing" : draft.thinking ? "Thinking" : "Working");
  return (
    <Item mark="K" tone="cyan" major>
      {!draft.text && draft.thinking && (
        <p className="aside">{oneLine(draft.thinking.slice(-500), 500)}</p>
      )}
      <Markdown text={draft.text} />
      <p className="aside dot beating">{oneLine(doing)}…</p>
    </Item>
  );
}

function Followed(props: { session: Schemas["SessionDetail"]; agent: string; target?: number }) {
  const { session, agent, target } = props;
  const { events, draft, live, reconnecting, ended } = useFeed(session.id, agent);
  const loaded = !!live;
  const story = useMemo(
    () => tell(loaded ? events : [], agent ? [] : session.undone),
    [loaded, events, agent, session.undone],
  );
  const child = session.agents.find((each) => each.id === agent);
  const { state, question, blocked } = live ?? session.live;
  const busy = state === "running" || state === "waiting";
  const prompted = events.some((event) => ["queued", "user_message"].includes(event.type));
  const column = useFollowing(busy && loaded && !target, question?.id);

  const paged = story.entries.length > PAGE && !target;
  // The top of the last page is no place to begin reading, so a long session opens at its end.
  const arrive = useEffectEvent(() => paged && column.current?.scrollIntoView({ block: "end" }));
  useEffect(() => {
    if (loaded) arrive();
  }, [loaded]);

  useEffect(() => {
    if (loaded) void refreshSession(session.id);
  }, [session.id, loaded, prompted, story.settled]);

  if (ended) {
    return (
      <Empty title="There is nothing to show">
        <Said text={ended} /> Go to <Link to="/sessions">the list of sessions</Link>.
      </Empty>
    );
  }
  const unended = (events.at(-1)?.seq ?? 0) > story.settled;
  return (
    <>
      {agent && (
        <p className="small">
          <Link to=".">← Back to the session</Link>
        </p>
      )}
      <Heading
        title={
          agent
            ? `Sub-agent: ${oneLine(child?.prompt ?? agent, 70)}`
            : oneLine(session.prompt, 120) || session.id
        }
      >
        <span role="status">
          <Outcome
            outcome={standing(child?.status ?? session.status, agent && !unended ? "idle" : state)}
            checks={agent ? undefined : checksOf(session.evidence)}
          />
        </span>
      </Heading>
      <div className="session">
        <div className="stack" ref={column}>
          {loaded ? (
            <Timeline
              entries={story.entries}
              target={target}
              runsAfter={busy ? story.settled : Infinity}
            >
              {state === "running" && (unended || !agent) && <Writing draft={draft} />}
              {story.undelivered.map((message) => (
                <Undelivered
                  key={message.seq}
                  session={session.id}
                  message={message}
                  busy={busy}
                  blocked={!!blocked}
                />
              ))}
            </Timeline>
          ) : (
            <Loading />
          )}
          {reconnecting && (
            <p className="alert" role="alert" data-tone="yellow">
              The connection was lost. Trying again; if this lasts, check that{" "}
              <code>kthulu serve</code> is running.
            </p>
          )}
          {question?.kind === "question" ? (
            <ModelQuestion key={question.id} session={session.id} question={question} />
          ) : (
            question && <Question key={question.id} session={session.id} question={question} />
          )}
          {blocked && (
            <p className="alert small" data-tone="muted">
              <Said text={blocked} />
            </p>
          )}
          {!agent && !blocked && (
            <Composer session={session.id} busy={busy} asked={!!question} mode={story.mode} />
          )}
        </div>
        <aside className="stack">
          {story.plan && (
            <Panel title="Plan" tone="blue">
              <Steps steps={story.plan.steps} />
            </Panel>
          )}
          {!agent && <Rating session={session} />}
          <Agents agents={session.agents} current={agent} />
          {!blocked && <Permissions session={session.id} />}
          <About session={session} deletable={!agent && !busy} />
        </aside>
      </div>
    </>
  );
}

function Fetched({ id }: { id: string }) {
  const [parameters] = useSearchParams();
  const agent = parameters.get("agent") ?? "";
  const target = Number(parameters.get("at")) || undefined;
  return (
    <Loaded query={useSession(id)}>
      {(session) => <Followed key={agent} session={session} agent={agent} target={target} />}
    </Loaded>
  );
}

export default function Session() {
  const { id = "" } = useParams();
  return <Fetched key={id} id={id} />;
}
