"""Turns a session's events into rows: those for the scrollback, and a tail that still changes."""

from collections.abc import Callable, Sequence

from rich.text import Text

from kthulu.config.settings import TerminalSettings
from kthulu.core.history import INTERRUPTED
from kthulu.protocol import events as ev
from kthulu.protocol.answers import keyed_choices
from kthulu.protocol.display import retry_cause, without_attachments
from kthulu.protocol.text import one_line
from kthulu.terminal import blocks
from kthulu.terminal.diff import diff_rows, is_diff
from kthulu.terminal.markdown import MarkdownStream
from kthulu.terminal.rows import literal, wrap

DIFF_ROWS = 60
RECAP_PROMPTS = 3
RECAP_ROWS = 200


class Transcript:
    def __init__(
        self,
        show: Callable[[list[Text]], None],
        width: Callable[[], int],
        settings: TerminalSettings,
        *,
        verbose: bool = False,
    ) -> None:
        self._show, self._width, self._settings = show, width, settings
        self._max_lines = None if verbose else settings.preview_lines
        self._stream: MarkdownStream | None = None
        self._thinking = self._stream_shown = self._text_streamed = self._cache_known = False
        self._calls: dict[str, ev.ToolStarted] = {}
        self._model_call_ids: set[str] = set()
        """These calls come from the model's latest reply, rather than from a slash command."""
        self._last_header = ""
        """This is the id of the call whose header was shown last."""
        self._approved_diff = self._retry_reason = self._live_output = self._reply_text = ""
        self._asking = False
        """A question is open, and a running command's output must not read as part of it."""
        self._last_result: ev.ToolResult | None = None
        self.unlisted = {"Ask", "Todo"}
        """These calls are left out, since the question or the list that they show says it all."""

    def __call__(self, event: ev.Event) -> None:
        width = self._width()
        if isinstance(event, ev.ApprovalRequest | ev.Approval | ev.TurnComplete):
            self._asking = isinstance(event, ev.ApprovalRequest)
        match event:
            case ev.Token():
                self._feed(event.text, thinking=False)
            case ev.Thinking():
                if self._settings.show_thinking:
                    self._feed(event.text, thinking=True)
            case ev.AssistantMessage():
                if not self._text_streamed:  # it is from a log, or the model does not stream
                    self._feed(event.text, thinking=False)
                self._end_reply()
                self._reply_text = event.text
                self._model_call_ids = {call.id for call in event.calls}
                self._cache_known |= event.usage.cached_tokens > 0
            case ev.Error() if event.message == self._reply_text:  # a stopped sub-agent's report
                self.add(blocks.error(event.message.partition("\n")[0], width))
            case ev.Retry():
                self._retry(event)
            case ev.UserMessage():
                self.add(blocks.prompt(event.text, width))
            case ev.Printed():
                self._live_output = event.text
            case ev.ToolStarted() | ev.ToolResult(is_error=False) if event.name in self.unlisted:
                pass
            case ev.ToolStarted():
                # Calls that overlap are each named above their own result.
                self._calls[event.call_id] = event
                if len(self._calls) == 1:
                    self._show_header(event)
            case ev.ToolResult():
                self._result(event)
            case ev.ApprovalRequest():
                self._question(event)
            case ev.Approval(by="user"):
                word = ("always" if event.always else "yes") if event.allowed else "no"
                answer = ": ".join(
                    filter(None, ("" if event.reason and event.allowed else word, event.reason))
                )
                self.add(wrap(literal(answer, "dim"), width, Text("  › ", "dim")), gap=False)
            case ev.ChildEnded(background=False):
                self.add(blocks.agent_ended(event, width), gap=False)
            case ev.Setup():
                self._cache_known = event.profile.server == "llama.cpp"
            case ev.TurnComplete():
                self._end_reply()
                self._calls, self._live_output = {}, ""
                self.add([blocks.turn_summary(event, width, cache_known=self._cache_known)])
            case _:
                rows = blocks.event_rows(event, width, self._max_lines)
                if self._calls and isinstance(event, ev.Notice):  # it belongs to the call above
                    rows = [Text("    ") + row for row in blocks.event_rows(event, width - 4, None)]
                self.add(rows, gap=not self._calls)

    def add(self, rows: list[Text], *, gap: bool = True) -> None:
        if rows:
            self._show([Text(), *rows] if gap else rows)

    def reply(self, text: str) -> None:
        """Show the output of a slash command."""
        if is_diff(text):
            self.add(diff_rows(text, self._width()), gap=False)
        elif text:
            for line in text.rstrip("\n").split("\n"):
                words = line.lstrip(" ")
                margin = " " * min(2 + len(line) - len(words), self._width() // 2)
                self.add(wrap(literal(words), self._width(), margin), gap=False)

    def tail(self) -> list[Text]:
        if self._live_output and not self._asking:
            return blocks.live_output(
                self._live_output, self._width(), self._settings.preview_lines
            )
        rows = self._styled(self._stream.tail()) if self._stream else []
        return [Text(), *rows] if rows and not self._stream_shown else rows

    def expand(self) -> None:
        """Show all of the last tool result."""
        if result := self._last_result:
            self.add([literal(f"▸ {result.name}", "bold cyan"), *self._result_rows(result, None)])

    def recap(self, events: Sequence[ev.Event]) -> None:
        """Show the last exchanges of a resumed session."""
        prompts = [at for at, event in enumerate(events) if isinstance(event, ev.UserMessage)]
        if not prompts:
            return
        rows: list[Text] = []
        past = Transcript(rows.extend, self._width, self._settings)
        past.unlisted.remove("Ask")  # no question is repeated, so its call stands in
        for event in without_attachments(events[prompts[-RECAP_PROMPTS:][0] :]):
            if not isinstance(event, ev.Notice | ev.ApprovalRequest | ev.Approval | ev.Retry):
                past(event)
        if len(prompts) > RECAP_PROMPTS or len(rows) > RECAP_ROWS:
            self.add([Text("… /export writes out the whole conversation.", "dim")])
        self.add(rows[-RECAP_ROWS:], gap=False)
        self._last_result = past._last_result

    def _feed(self, text: str, *, thinking: bool) -> None:
        if self._stream is None or thinking != self._thinking:
            self._close_stream()
            self._stream, self._thinking = MarkdownStream(self._width), thinking
        self._text_streamed |= not thinking
        self._add_stream_rows(self._stream.feed(text))

    def _add_stream_rows(self, rows: list[Text]) -> None:
        if rows:
            self.add(self._styled(rows), gap=not self._stream_shown)
            self._stream_shown = True

    def _styled(self, rows: list[Text]) -> list[Text]:
        return [Text(row.plain, "dim italic") for row in rows] if self._thinking else rows

    def _close_stream(self) -> None:
        if self._stream is not None:
            self._add_stream_rows(self._stream.close())
        self._stream, self._stream_shown = None, False

    def _end_reply(self) -> None:
        self._close_stream()
        self._text_streamed, self._retry_reason = False, ""

    def _retry(self, event: ev.Retry) -> None:
        """Report a retry, and call any partial reply discarded since it cannot be erased."""
        discarded = " The unfinished reply above is discarded." * self._stream_shown
        self._stream, self._stream_shown, self._text_streamed = None, False, False
        if discarded or event.reason != self._retry_reason:
            self._retry_reason = event.reason
            text = f"{retry_cause(event)}. Trying again.{discarded}"
            self.add(blocks.notice("↻", text, "yellow", self._width()))

    def _show_header(self, call: ev.ToolStarted) -> None:
        if self._last_header != call.call_id:
            self._last_header = call.call_id
            self.add(blocks.tool_call(call, self._width()))

    def _result(self, result: ev.ToolResult) -> None:
        self._live_output = ""
        if result.content.startswith(INTERRUPTED) and result.call_id not in self._calls:
            return  # its turn never came
        started = ev.ToolStarted(result.call_id, result.name, {})
        self._show_header(self._calls.pop(result.call_id, started))
        # Its words follow whole, in the answer of the command or the call that made it.
        repeated = (
            result.name in ("Agent", "Team", "Merge") and result.call_id not in self._model_call_ids
        )
        self.add(self._result_rows(result, self._max_lines, words=not repeated), gap=False)
        self._last_result, self._approved_diff = result, ""

    def _result_rows(
        self, result: ev.ToolResult, max_lines: int | None, words: bool = True
    ) -> list[Text]:
        content = "Interrupted." if result.content.startswith(INTERRUPTED) else result.content
        if result.refused == "user":  # its text is worded for the model
            content = "You refused this call."
        rows = blocks.tool_result(result, content, self._width(), max_lines) if words else []
        if not result.diff or result.diff == self._approved_diff:
            return rows
        diff = diff_rows(result.diff, self._width(), names=result.diff.count("\n+++ ") > 1)
        if max_lines is None or len(diff) <= DIFF_ROWS:
            return rows + diff
        return [*rows, *diff[:DIFF_ROWS], Text("    ") + blocks.more(len(diff) - DIFF_ROWS)]

    def _question(self, request: ev.ApprovalRequest) -> None:
        """Show an approval request in full, since the user must see everything that they allow."""
        width, rows, self._live_output = self._width(), list[Text](), ""
        if request.diff:
            several = request.diff.count("\n+++ ") > 1
            rows += diff_rows(request.diff, width, names=several or not self._calls)
            self._approved_diff = request.diff
        detail = request.detail
        if request.summary and request.summary in request.question:  # a caution follows it
            detail = detail.removeprefix(f"{request.summary}\n")
        if detail not in request.question:
            is_plan = request.kind == "plan"
            rows += [Text()] * is_plan  # or it would read as part of the last step
            rows += wrap(literal(detail), width, "  " if is_plan else "    ")
        question = literal(self._question_text(request), "bold")
        rows += wrap(question, width, Text("  ? ", "bold yellow"))
        for key, choice in keyed_choices(request).items():
            rows += wrap(literal(choice), width, Text(f"    {key}. ", "bold yellow"))
        self.add(rows, gap=not self._calls)

    def _question_text(self, request: ev.ApprovalRequest) -> str:
        """Word the question without repeating a long command that is shown just above it."""
        call, width = self._calls.get(self._last_header), self._width()
        if call is None or len(self._calls) > 1 or request.diff:
            return request.question
        repeats = request.is_about(call)
        whole = one_line(call.summary, blocks.CALL_ROWS * width) == call.summary
        long = len(request.question) + 4 > width
        return f"Allow this {call.name} call?" if repeats and whole and long else request.question
