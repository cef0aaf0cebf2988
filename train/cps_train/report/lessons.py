"""A model's lessons in words, for the report, the terminal and the console alike."""

import re
from collections.abc import Sequence
from html import escape
from pathlib import Path

from cps_edge.model.lessons import Lesson

_SECTION = re.compile(r'</h1>(<section id="lessons">.*?</section>)?', re.DOTALL)


def lesson_in_words(lesson: Lesson) -> str:
    effect = {"false": "Quiet", "new-normal": "Normal at its new level"}.get(
        lesson.answer, f"Named {lesson.name}"
    )
    return f"{effect}: {lesson.about}."


def add_lessons(report: Path, lessons: Sequence[Lesson]) -> None:
    """Under its heading, in the place of any earlier list. A lesson refits nothing, so the rest stands."""
    items = "".join(f"<li>{escape(lesson_in_words(e))} <code>{escape(e.id)}</code></li>" for e in lessons)
    section = (
        f'<section id="lessons"><h2>Lessons</h2><ul>{items}</ul><p class="note">An attack that stays within '
        "a quiet lesson raises no alert. The figures below are those of the model without its lessons.</p>"
        "</section>"
    )
    page = _SECTION.sub(lambda _: "</h1>" + section * bool(lessons), report.read_text("utf-8"), count=1)
    report.write_text(page, encoding="utf-8", errors="replace")
