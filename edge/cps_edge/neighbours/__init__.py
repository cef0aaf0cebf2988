"""Judging a source by the rest of the site: its witnesses, and the commands that it is given."""
