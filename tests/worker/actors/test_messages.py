import dramatiq
import pytest
from dramatiq import JSONEncoder, Message, MessageProxy, PickleEncoder

from headrace_worker.actors.messages import encoded, with_options


class Signed(Message):
    def encode(self):
        return b"signed " + super().encode()


class Shouting(JSONEncoder):
    def encode(self, data):
        return super().encode(data).upper()


def make(cls=Message):
    return cls("mail", "greet", ("é", float("inf"), {1: None}), {"to": ["ada"]}, {"retries": 1})


@pytest.mark.parametrize("message", [make(), make(Signed), MessageProxy(make())])
def test_a_copy_is_what_dramatiq_would_make(message):
    assert with_options(message, {"eta": 5}) == message.copy(options={"eta": 5})
    assert message.options == {"retries": 1}


@pytest.mark.parametrize("encoder", [JSONEncoder(), PickleEncoder(), Shouting()])
@pytest.mark.parametrize("cls", [Message, Signed])
def test_an_encoding_is_what_dramatiq_would_make(monkeypatch, encoder, cls):
    monkeypatch.setattr(dramatiq.message, "global_encoder", encoder)
    message = make(cls)
    assert encoded(message) == message.encode()
    vars(message)["note"] = "not a field"
    assert encoded(message) == message.encode()


@pytest.mark.parametrize("value", [1, 10**30, True, None, 'a"\\\n\0', "é", "\ud800", float("nan")])
def test_scalars_are_encoded_as_dramatiq_would(value):
    message = Message("mail", "greet", (value,), {"to": value}, {})
    assert encoded(message) == message.encode()


def test_what_only_a_laxer_encoder_takes_is_refused():
    with pytest.raises(TypeError, match="argument 1"):
        encoded(Message("mail", "greet", (b"bytes",), {}, {}))
