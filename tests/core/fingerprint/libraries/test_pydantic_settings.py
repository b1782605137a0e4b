"""The files of a settings model. A model whose config has an `env_prefix` stands in for pydantic-settings."""

import os

import pytest

from headrace_core.fingerprint import changed_parts, fingerprint


@pytest.fixture
def total(projects, tmp_path, monkeypatch):
    (tmp_path / "here" / "secrets").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    source = "import pydantic\nclass S(pydantic.BaseModel):\n model_config = dict(env_prefix='', {})\n rate: int = 0\n"
    return lambda config: projects.load(source.format(config) + "def total(): return S().rate").total


@pytest.mark.parametrize(
    ("config", "file", "name"),
    [
        ("env_file='.env'", "here/.env", ".env"),
        ("env_file=('.env', '.env.prod')", "here/.env.prod", ".env.prod"),
        ("env_file='.env', env_file_depth=1", ".env", ".env"),
        ("toml_file='a.toml'", "here/a.toml", "a.toml"),
        ("pyproject_toml_depth=1", "pyproject.toml", "pyproject.toml"),
        ("secrets_dir='secrets'", "here/secrets/RATE", "secrets"),
    ],
)
def test_a_file_counts_as_it_appears_and_changes(total, tmp_path, config, file, name):
    fn = total(config)
    ignoring = fingerprint(fn, ignore=[name])
    for content in ("RATE=1", "RATE=2"):
        before = fingerprint(fn)
        (tmp_path / file).write_text(content)
        assert (before.current(), ignoring.current()) == (False, True)
        assert changed_parts(before.parts, fingerprint(fn).parts) == [f"settings file `{name}` changed"]


def test_a_variable_that_a_file_expands_counts(total, tmp_path, monkeypatch):
    (tmp_path / "here/.env").write_text("RATE=${SHOP_BASE:-1}")
    before = fingerprint(total("env_file='.env'"))
    monkeypatch.setenv("SHOP_BASE", "2")
    assert not before.current()


def test_pipes_and_the_secrets_of_others_are_not_read(total, tmp_path):
    before = fingerprint(total("env_file='.env', secrets_dir='secrets'"))
    os.mkfifo(tmp_path / "here/.env")
    (tmp_path / "here/secrets/token").write_text("a")
    assert before.current()
