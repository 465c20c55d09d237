"""The database, on SQLite or PostgreSQL. Only the scheduler writes jobs and trials to it.

Start at `tables.py`, then `job_queries.py`.
"""
