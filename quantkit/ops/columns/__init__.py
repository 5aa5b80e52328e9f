"""The columns of `ops.table`: one module a family of runtimes, each with its `CELLS` by operator."""
