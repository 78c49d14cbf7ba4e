"""From files of ratings to a `Dataset`: `read` -> `grid` -> `header` -> `table` -> `layouts` -> `tally`.

A column is taken only on evidence: an option, its heading or its values. Where two readings would give different
votes, the reader stops and names the option for each. Whatever it leaves out is counted in the dataset's notes.
"""
