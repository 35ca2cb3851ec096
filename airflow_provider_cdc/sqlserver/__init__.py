"""The source's T-SQL and the drivers that carry it."""
