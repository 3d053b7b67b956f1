"""Annotation files as other programs write them."""

from xml.sax.saxutils import escape


def textgrid(tiers):
    """`tiers` maps each name to its intervals, as (start, end, text)."""
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", "xmax = 60"]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, intervals) in enumerate(tiers.items(), 1):
        lines += [f"item [{number}]:", 'class = "IntervalTier"', f'name = "{name}"', "xmin = 0", "xmax = 60"]
        lines.append(f"intervals: size = {len(intervals)}")
        for place, (start, end, text) in enumerate(intervals, 1):
            lines += [f"intervals [{place}]:", f"xmin = {start}", f"xmax = {end}", f'text = "{text}"']
    return "\n".join(lines) + "\n"


def eaf(*tiers, header=""):
    """A tier is its attributes and its annotations: (start, end, text), or (parent's ID, text).

    An annotation's ID is its text. A time is in milliseconds, or is the name of a slot that has none.
    """
    slots = {}
    body = ""
    for attributes, annotations in tiers:
        body += f"<TIER {attributes}>\n"
        for *place, text in annotations:
            if len(place) == 2:
                slots |= {time: f'TIME_VALUE="{time}"' if isinstance(time, int) else "" for time in place}
                tag, link = (
                    "ALIGNABLE_ANNOTATION",
                    f'TIME_SLOT_REF1="t{place[0]}" TIME_SLOT_REF2="t{place[1]}"',
                )
            else:
                tag, link = "REF_ANNOTATION", f'ANNOTATION_REF="{place[0]}"'
            value = f"<ANNOTATION_VALUE>{escape(text)}</ANNOTATION_VALUE>"
            body += f'<ANNOTATION><{tag} ANNOTATION_ID="{escape(text)}" {link}>{value}</{tag}></ANNOTATION>\n'
        body += "</TIER>\n"
    order = "".join(f'<TIME_SLOT TIME_SLOT_ID="t{time}" {value}/>\n' for time, value in slots.items())
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT><HEADER>{header}</HEADER>\n'
        f"<TIME_ORDER>{order}</TIME_ORDER>\n{body}</ANNOTATION_DOCUMENT>\n"
    )


def srt(*texts):
    """Each text is shown for a second."""
    return "".join(
        f"{number}\n00:00:{number:02},000 --> 00:00:{number + 1:02},000\n{text}\n\n"
        for number, text in enumerate(texts, 1)
    )
