from msgspec.structs import replace

from kthulu.core.history import History
from kthulu.core.tokens import IMAGE_TOKENS, TokenCounter, message_tokens, text_tokens
from kthulu.protocol import events as ev
from kthulu.protocol.messages import Image, Message, Usage
from kthulu.protocol.model import Profile

PROSE = "some plain words " * 200


def history(*events, driver="native"):
    setup = ev.Setup(Profile(name="m", window=8192, driver=driver), "system", ())
    events = (setup, ev.UserMessage(PROSE), *events)
    return History(replace(event, seq=n) for n, event in enumerate(events, 1))


def reply(prompt_tokens):
    return ev.AssistantMessage("ok", usage=Usage(prompt_tokens, 1))


def test_dense_text_counts_for_more():
    assert text_tokens("1" * 1000) == 1000
    assert text_tokens("漢" * 1000) >= 1000
    assert text_tokens("word" * 250) == 250


def test_an_image_costs_the_same_whatever_its_size():
    pictured = Message("user", "", images=(Image("image/png", "A" * 1_000_000),))
    assert message_tokens(pictured) == message_tokens(Message("user", "")) + IMAGE_TOKENS


def test_the_servers_count_replaces_the_estimate_and_scales_what_follows():
    estimate = TokenCounter().used(history())
    used = TokenCounter().used(history(reply(estimate * 2), ev.UserMessage(PROSE)))
    assert 3.9 < used / estimate < 4.1


def test_a_count_that_is_missing_or_leaves_out_the_cache_is_ignored():
    estimate = TokenCounter().used(history())
    assert (
        TokenCounter().used(history(reply(0))) == TokenCounter().used(history(reply(20))) > estimate
    )


def test_a_guided_models_shorter_prompt_is_believed():
    assert TokenCounter().used(history(reply(20), driver="guided")) < 50
    unasked = ev.UserMessage("more"), reply(0)
    assert TokenCounter().used(history(reply(20), *unasked, driver="guided")) < 70


def test_a_count_from_before_a_summary_is_void():
    assert TokenCounter().used(history(reply(2000), ev.Summary("short"))) < 50
