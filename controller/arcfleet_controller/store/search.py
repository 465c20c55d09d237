"""Looks for a user's text in the tables."""

from sqlalchemy import ColumnElement, or_, true


def storable(text: str) -> str:
    """No stored text holds a NUL, and PostgreSQL refuses to look for one."""
    return text.replace("\0", "?")


def holds(text: str, *columns: ColumnElement[str]) -> ColumnElement[bool]:
    found = (column.icontains(storable(text), autoescape=True) for column in columns)
    return or_(*found) if text else true()
