from hypothesis import given, settings
from hypothesis import strategies as st

from headrace_broker.bundles import unwrap, wrap
from headrace_core.errors import HeadraceError
from headrace_core.plan import Effects, Glob, matches, overlaps
from headrace_core.plan.files.filesets import checked_effects, literal_prefixes

PIECES = st.sampled_from(["*", "**", "/", "\\", ".", "..", "?", "[", "]", "(", "{", "$", "a", "A", "ß", "e\u0301"])
PATTERNS = st.lists(PIECES | st.characters(), max_size=8).map("".join)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(PATTERNS, st.lists(PATTERNS, max_size=1), PATTERNS)
def test_any_text_is_a_glob_that_answers_or_is_refused(include, exclude, path):
    refusal = None
    try:
        (glob,) = checked_effects(Effects(reads=[Glob([include], exclude)])).reads
    except HeadraceError as error:
        refusal = error.code
    else:
        assert matches(glob, path) in (True, False)
        assert exclude or (overlaps(glob, glob) and matches(glob, glob.include[0].replace("*", "x")))
        assert not any(".." in prefix.split("/") or prefix.startswith("/") for prefix in literal_prefixes([glob]))
    assert refusal in (None, "invalid_path", "invalid_effects")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.binary(max_size=8), min_size=1, max_size=5), st.binary(max_size=12), st.binary(max_size=12))
def test_a_damaged_bundle_gives_bytes_and_keeps_the_messages_before_the_damage(messages, damage, noise):
    (bundle,) = wrap([*messages, b"last"])
    assert unwrap(bundle[:-5] + damage)[: len(messages)] == messages
    assert set(map(type, unwrap(noise))) == {bytes}
