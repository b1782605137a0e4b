"""The files that a cached action reads without declaring them. Its result is served only while they are unchanged.

`hooks` notices each read, and gives it to the attempt's `recording` and to `loaders`, which remembers what memoised
functions hold. `naming` finds the paths that native code may read unnoticed. `engines` sees the queries that
polars and DuckDB run, and `sql` finds their files, with `duckdb_views` for those behind a view. `outputs` keeps the
files that it wrote, which count too, and `partitions` narrows a folder to what polars wrote in it. `states` describes a
file as it is now, and `checking` compares a cache entry with the disk before a hit.
"""
