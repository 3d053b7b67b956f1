"""Replacing a piece of code in a way that outlasts changes of layout, of comments and of names."""

import re

_NAME = re.compile(r"[A-Za-z_]\w*")


def tokens(text, python=False):
    pattern = r"(#.*)|\w+|\S" if python else r"(//.*|/\*(?s:.*?)\*/)|\w+|\S"
    return [match for match in re.finditer(pattern, text) if not match[1]]


def plant(text, right, wrong, python=False):
    """`text` with `wrong` for its one `right`. A name in `right` that the text no longer has matches any."""
    found, wanted = tokens(text, python), [token[0] for token in tokens(right, python)]
    words = [token[0] for token in found]
    renamed = {word for word in wanted if _NAME.fullmatch(word)} - set(words)
    places = []
    for start in range(len(words) - len(wanted) + 1):
        names = {}
        pairs = zip(wanted, words[start : start + len(wanted)], strict=True)
        if all(names.setdefault(old, new) == new if old in renamed else old == new for old, new in pairs):
            places.append((start, names))
    assert len(places) == 1, f"{right!r} fits the source in {len(places)} places"
    ((start, names),) = places
    wrong = _NAME.sub(lambda name: names.get(name[0], name[0]), wrong)
    return text[: found[start].start()] + wrong + text[found[start + len(wanted) - 1].end() :]
