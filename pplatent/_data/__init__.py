"""Reading and checking tables, calendars, chunks and Dask data."""
