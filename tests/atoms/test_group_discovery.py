"""Which words join a discovered group, with and without word vectors."""

import dataclasses
import zlib

import numpy as np

from jaxlogic.atoms.word_groups import GroupFinder, TextRows, WordVectors
from jaxlogic.config.settings import TextSettings

# Four ideas, of which the last five words of each never occur in a text.
IDEAS = {stem: [f"{stem}{n}" for n in range(15)] for stem in ("tasty", "kind", "stale", "rude")}
NOISE = [f"noise{n}" for n in range(700)]


def text_rows(rows=1500, also_blame=()):
    rng = np.random.default_rng(0)
    glad, texts = rng.random(rows) < 0.5, []
    for is_glad in glad:
        idea = rng.choice(["tasty", "kind"] if is_glad else ["stale", "rude"])
        words = [*IDEAS[idea][:10], *(() if is_glad else also_blame)]
        texts.append(" ".join([rng.choice(words), *rng.choice(NOISE, 6)]))
    targets = np.eye(2)[glad.astype(int)]
    return TextRows(np.array(texts, object), 4 * targets - 2, targets, np.arange(rows) % 2 == 0)


def vector(word):
    own = np.random.default_rng(zlib.crc32(word.encode())).normal(size=24) / 8
    idea = "rude" if word in ("gay", "elves") else word.rstrip("0123456789")
    own[list(IDEAS).index(idea) if idea in IDEAS else 4 + len(word) % 2] += 1
    return own


VECTORS = WordVectors(
    [word for words in IDEAS.values() for word in words],
    lambda words: np.array([*map(vector, words)]),
)


def groups(rows, vectors, **settings):
    chosen = dataclasses.replace(TextSettings(group_size=24), **settings)
    atoms = GroupFinder("text", rows, [], vectors, chosen, 20).atoms()
    return {atom.name: atom.words for atom in atoms if atom.words}


def stems(words):
    return {word.rstrip("0123456789") for word in words}


def test_with_vectors_a_group_is_one_idea_and_takes_in_unseen_words():
    found = groups(text_rows(), VECTORS, group_size=16)
    for stem, words in IDEAS.items():
        cluster = min((own for own in found.values() if words[0] in own), key=len)
        assert stems(cluster) - {"noise"} == {stem} and set(words[10:]) & set(cluster)
        assert stems(cluster[:3]) == {stem} and not set(cluster[:3]) & set(words[10:])
    assert {"tasty", "kind"} in [stems(words) - {"noise"} for words in found.values()]


def test_without_vectors_a_word_must_hold_up_on_the_other_half():
    rows = text_rows()
    # This word tells the label in the first half, and is scattered at random in the second.
    is_lucky = np.where(rows.in_first_half, rows.targets[:, 1] == 1, np.arange(1500) % 4 == 1)
    is_lucky &= np.arange(1500) < 400
    rows.texts[is_lucky] += " lucky"
    found = list(groups(rows, None).values())
    assert [stems(words[:20]) for words in found] == [{"stale", "rude"}, {"tasty", "kind"}]
    # Each outcome has 20 true words, and about a third of a group may be there by chance.
    assert all("lucky" not in words and len(words) < 20 / (1 - 0.4) for words in found)


def test_under_shuffled_labels_fewer_than_one_word_in_fifty_joins_a_group():
    rows = text_rows()
    shuffled = rows._replace(texts=np.random.default_rng(1).permutation(rows.texts))
    assert sum(map(len, groups(shuffled, None).values())) < len(NOISE) / 50


def test_no_group_takes_in_a_word_for_a_protected_group_of_people():
    rows = text_rows(also_blame=("gay", "elves"))
    for vectors in (None, VECTORS):
        members = {word for words in groups(rows, vectors).values() for word in words}
        assert "elves" in members and "gay" not in members
        more = groups(rows, vectors, protected_words=("Elves",))
        assert more and not any("elves" in words for words in more.values())
