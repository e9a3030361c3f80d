"""The check that the four surfaces have the same features can fail. scripts/test.sh runs it on the real ones."""

import runpy
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[3] / "scripts"
SOUND = {
    "table": """
| *native* | It is Rust's own |

| Feature | Rust | C | Python | Command line |
|---|---|---|---|---|
| Push | `Producer::{, try_}push` | `push` | `Queue.put` | `push --key` `push` |
| Pools | `Pool::*` | *native* | *native* | *native* |
""",
    "Rust": "Producer::push\nProducer::try_push\nPool::join\n",
    "C": "function quoit_status quoit_push(quoit_producer *producer)\n",
    "Python": "def Queue.put(body) -> str\n",
    "Command line": "push\npush --key <K>\n",
}


@pytest.fixture
def problems(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    check = runpy.run_path(SCRIPTS / "check-features.py")["problems"]
    return lambda texts: list(check(texts.pop("table"), texts))


def test_a_sound_table_passes(problems):
    assert problems(dict(SOUND)) == []


@pytest.mark.parametrize(
    ("where", "old", "new", "words"),
    [
        ("Rust", "try_push", "offer", "Rust lacks Producer::try_push"),
        ("C", "function", "", "C lacks push"),
        ("Python", "def", "", "Python lacks Queue.put"),
        ("Command line", "--key", "--name", "Command line lacks push --key"),
        ("Rust", "Pool", "Queue::shuffle\nPool", "has Queue::shuffle for Rust"),
        ("C", "\n", "\nfunction quoit_status quoit_shuffle(void)", "has shuffle for C"),
        ("Python", "\n", "\nasync def Queue.shuffle() -> None", "has Queue.shuffle for Python"),
        ("Command line", "\n", "\nshuffle\n", "has shuffle for Command line"),
        ("table", "`Queue.put`", "", "nor one of the reasons for Python"),
        ("table", "`Queue.put`", "*later*", "nor one of the reasons for Python"),
        ("table", "{, try_}push", "*", "must spell out"),
    ],
)
def test_a_gap_is_reported(where, old, new, words, problems):
    assert any(words in line for line in problems({**SOUND, where: SOUND[where].replace(old, new, 1)}))
